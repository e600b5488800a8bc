"""Repeats a short job as one CUDA graph, so that its kernels cost one launch."""

from collections.abc import Callable

import torch


class Replay:
    """Calls a job that reads and writes the same tensors each time, and never waits for the device.

    On a CUDA device the first call runs the job, which loads its kernels; the second records it; and from then on
    the recording is played. Elsewhere every call runs it.
    """

    def __init__(self, job: Callable[[], None], device: torch.device, record: bool = True) -> None:
        self._job, self._is_stale, self._has_run = job, False, False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(device) if record and device.type == "cuda" else None

    def forget(self) -> None:
        """Say that the job's tensors have been replaced."""
        self._is_stale = True

    def __call__(self) -> None:
        if self._stream is None or not self._has_run:
            self._has_run = True
            return self._job()
        if self._graph is None or self._is_stale:
            self._graph, self._is_stale = self._recorded(), False
        self._graph.replay()

    def _recorded(self) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would also empty the allocator's cache, which takes longer than a hundred steps."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # The last graph is never played again, so its memory can be this one's.
            graph.capture_begin(pool=self._graph.pool() if self._graph else None, capture_error_mode="thread_local")
            try:
                self._job()
            finally:
                graph.capture_end()
        return graph
