"""Word times, from where one of the LM's attention heads looks while each token is made."""
