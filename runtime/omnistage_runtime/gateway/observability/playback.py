"""A listener who plays an answer's sound from the moment that the first of it leaves the gateway."""

from omnistage_runtime.gateway.observability import metrics

# Any player buffers this much, so it hides a shorter lapse.
BUFFER_SECONDS = 0.05


class PlaybackTracker:
    def __init__(self, asked_at: float) -> None:
        self.underruns = 0
        self._asked_at = self._last_at = asked_at
        self._dry_at: float | None = None
        self._sound = 0.0

    def add_audio(self, seconds: float, now: float, playing: bool) -> None:
        """Nothing is `playing` before the answer has begun, which for one that is sent whole is its end."""
        if self._dry_at is not None and now > self._dry_at and playing:
            self.underruns += 1
            metrics.UNDERRUNS.inc()
            metrics.UNDERRUN_SECONDS.inc(now - self._dry_at + BUFFER_SECONDS)
        if self._dry_at is None or now > self._dry_at:
            self._dry_at = now + BUFFER_SECONDS
        self._dry_at += seconds
        self._sound += seconds
        self._last_at = now

    def ignore_client_pause(self, now: float) -> None:
        """The client has been keeping the gateway waiting, so a gap until now is of its own making."""
        if self._dry_at is not None and now > self._dry_at:
            self._dry_at = None

    def close(self, finished: bool, played: bool) -> None:
        if not self._sound:
            return
        metrics.AUDIO_SECONDS.inc(self._sound)
        if played:
            metrics.AUDIO_STREAMS.labels("gaps" if self.underruns else "smooth").inc()
        if finished:
            metrics.REAL_TIME_FACTOR.observe((self._last_at - self._asked_at) / self._sound)
