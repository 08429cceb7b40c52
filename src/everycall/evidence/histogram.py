"""The layout of a duration histogram: four buckets to each doubling of nanoseconds.

A histogram is a list of `count << BUCKET_BITS | bucket`. Durations under 4 ns have a bucket each. Any other,
with its highest bit at position `p`, is in bucket `4 * (p - 1)` plus the two bits below that one.
"""

BUCKET_BITS = 8


def bucket_bounds(bucket: int) -> tuple[int, int]:
    """The least duration in the bucket, and the least beyond it."""
    if bucket < 4:
        return bucket, bucket + 1
    shift, quarter = divmod(bucket - 4, 4)
    return (4 + quarter) << shift, (5 + quarter) << shift
