from cosyvoice_vllm.core.token_bucket import TokenBucket


def test_a_bucket_allows_a_burst_goes_into_debt_and_refills_up_to_the_burst():
    now = 0.0
    bucket = TokenBucket(rate=2, burst=3, clock=lambda: now)
    assert [bucket.take() for _ in range(4)] == [2, 1, 0, -1]
    assert bucket.take(4) == -5
    now = 2.0
    assert bucket.balance == -1
    now = 100.0
    assert bucket.balance == 3
