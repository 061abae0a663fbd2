from tests.batch.stand_in import command, engine

__all__ = ["command", "engine"]
