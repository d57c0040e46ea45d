"""An event loop on virtual time, with processes that can be paused and killed.

It does no I/O and never waits: when nothing is ready, time jumps to the next timer. Callbacks
run in the order in which they were scheduled, so the same program gives the same run.
"""

import asyncio
import logging
import math
import random
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from typing import Any, TypeVar

from wakeline.services.common.runtime.clock import Clock

EPOCH_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
MAX_PASSES_PER_INSTANT = 2_000_000
MAX_CANCELLATIONS = 1000

Result = TypeVar("Result")

_PROCESS: ContextVar["Process | None"] = ContextVar("process", default=None)


class Stuck(RuntimeError):
    """The program cannot end: it is deadlocked, spins, or has run out of virtual time."""


class _Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback: Callable[..., object], args: Any, context: Context) -> None:
        self.callback: Callable[..., object] | None = callback
        self.args = args
        self.context = context

    def cancel(self) -> None:
        self.callback = self.args = None

    def cancelled(self) -> bool:
        return self.callback is None


class _Task(asyncio.Task[Any]):
    """Hashed by number and not by address, because TaskGroup and `wait` keep tasks in sets."""

    def __init__(self, number: int, coroutine: Any, **options: Any) -> None:
        self.number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self.number


# Typeshed marks the whole loop interface as abstract. What is left out raises when it is called.
_AnyLoop: Any = asyncio.AbstractEventLoop


class _VirtualLoop(_AnyLoop):  # type: ignore[misc]
    def __init__(self) -> None:
        self.now = 0.0
        self.ready: list[_Handle] = []
        self.timers: list[tuple[float, int, _Handle]] = []
        self.tasks: dict[_Task, Process | None] = {}
        self.lost_errors: list[BaseException] = []
        self.paused_count = 0
        self.closed = False
        self._timer_count = 0
        self._task_count = 0

    def time(self) -> float:
        return self.now

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self.closed

    def is_closed(self) -> bool:
        return self.closed

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> _Handle:
        handle = _Handle(callback, args, copy_context() if context is None else context)
        self.ready.append(handle)
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> _Handle:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> _Handle:
        handle = _Handle(callback, args, copy_context() if context is None else context)
        self._timer_count += 1
        heappush(self.timers, (when, self._timer_count, handle))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(
        self, coro: Any, *, name: str | None = None, context: Context | None = None, **_: Any
    ) -> _Task:
        self._task_count += 1
        number = self._task_count
        task = _Task(number, coro, loop=self, name=name or f"Task-{number}", context=context)
        process = _PROCESS.get() if context is None else context.get(_PROCESS)
        self.tasks[task] = process
        task.add_done_callback(self._forget, context=Context())
        if process is not None and not process.alive:
            self.cancel_until_done([task])
        return task

    def run_in_executor(self, _: object, function: Any, *args: Any) -> asyncio.Future[Any]:
        """Runs it here and now, since a thread would not be deterministic."""
        future = self.create_future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is not None and isinstance(context.get("future"), _Task):
            self.lost_errors.append(error)
        else:
            logging.getLogger(__name__).debug("%s", context["message"], exc_info=error)

    def close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        # It takes no number: when the garbage collector runs must not change other tasks' order.
        if not self.closed:
            _Task(0, generator.aclose(), loop=self, context=Context())

    def cancel_until_done(self, tasks: list[_Task], attempt: int = 0) -> None:
        """Cancels at every await, so that no `finally` can carry on with its work."""
        if tasks := [task for task in tasks if task.cancel()]:
            if attempt == MAX_CANCELLATIONS:
                raise Stuck(f"These tasks ignore cancellation:{_describe(tasks)}")
            self.call_soon(self.cancel_until_done, tasks, attempt + 1, context=Context())

    def run_until_done(self, goal: asyncio.Future[Any], limit_s: float) -> None:
        passes = 0
        while not goal.done():
            if not self.ready:
                before = self.now
                self._advance(limit_s)
                if self.now > before:
                    passes = 0
            passes += 1
            if passes > MAX_PASSES_PER_INSTANT:
                raise self._stuck("Tasks spin without letting time pass")
            self.run_ready()

    def run_ready(self) -> None:
        batch, self.ready = iter(self.ready), []
        try:
            for handle in batch:
                if handle.callback is None:
                    continue
                if self.paused_count:
                    process = handle.context.get(_PROCESS)
                    if process is not None and process.paused:
                        process.held.append(handle)
                        continue
                handle.context.run(handle.callback, *handle.args)
        except BaseException:
            self.ready[:0] = batch
            raise

    def shut_down(self) -> None:
        for process in self.tasks.values():
            if process is not None:
                process.resume()
        for _ in range(MAX_CANCELLATIONS):
            if not self.tasks and not self.ready:
                return
            for task in list(self.tasks):
                task.cancel()
            self.run_ready()
        raise self._stuck("Tasks ignore cancellation")

    def _advance(self, limit_s: float) -> None:
        timers = self.timers
        while timers and (not self.ready or timers[0][0] <= self.now):
            when, _, handle = heappop(timers)
            process = handle.context.get(_PROCESS)
            if handle.callback is None or when == math.inf or (process and not process.alive):
                continue
            if when > limit_s:
                raise self._stuck(f"The limit of {limit_s} s of virtual time has passed")
            if when > self.now:
                self.now = when
            self.ready.append(handle)
        if not self.ready:
            raise self._stuck("Deadlock: every task waits, and no timer is set")

    def _forget(self, task: _Task) -> None:
        process = self.tasks.pop(task)
        if process is not None and not process.alive and not task.cancelled():
            task.exception()  # Nobody hears what a killed process raises on its way out.

    def _stuck(self, cause: str) -> Stuck:
        return Stuck(f"{cause}, at {self.now:.3f} s.{_describe(list(self.tasks))}")


def _describe(tasks: list[_Task]) -> str:
    lines = []
    for task in tasks[:30]:
        calls = []
        step: Any = task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            calls.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
            step = step.cr_await
        lines.append(f"\n  {task.get_name()}: {' > '.join(calls)}")
    return "".join(lines)


def run_virtual(main: Coroutine[Any, Any, Result], *, limit_s: float = math.inf) -> Result:
    """Like `asyncio.run`, from virtual time 0. Raises Stuck where that would hang.

    An error in a callback, or in a task whose result nobody took, fails the run too.
    """
    loop = _VirtualLoop()
    outer_loop, outer_hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
    if outer_loop is not None:
        main.close()
        raise RuntimeError("run_virtual cannot be called from a running event loop")
    asyncio._set_running_loop(loop)
    sys.set_asyncgen_hooks(firstiter=None, finalizer=loop.close_generator)
    try:
        task = loop.create_task(main, name="main")
        try:
            loop.run_until_done(task, limit_s)
        except Stuck as stuck:
            raise stuck from next(iter(loop.lost_errors), None)
        finally:
            loop.shut_down()
        result: Result = task.result()
        if loop.lost_errors:
            raise loop.lost_errors[0]
        return result
    finally:
        loop.closed = True
        sys.set_asyncgen_hooks(*outer_hooks)
        asyncio._set_running_loop(None)


class Process:
    """Owns the tasks that it spawns, and every task, callback and timer that they make.

    A restart is a new Process. Shared parts of the simulated world keep their own timers and
    tasks out of their caller's process by passing `context=contextvars.Context()`.
    """

    def __init__(self, name: str = "process") -> None:
        loop: object = asyncio.get_running_loop()
        if not isinstance(loop, _VirtualLoop):
            raise RuntimeError("A simulated process needs run_virtual")
        self.name = name
        self.alive = True
        self.paused = False
        self.held: list[_Handle] = []
        self._loop = loop

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        context = copy_context()
        context.run(_PROCESS.set, self)
        return self._loop.create_task(work, name=self.name, context=context)

    def pause(self) -> None:
        """Like SIGSTOP: time goes on, and what falls due runs after `resume`."""
        if self.alive and not self.paused:
            self.paused = True
            self._loop.paused_count += 1

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self._loop.paused_count -= 1
            self._loop.ready += self.held
            self.held = []

    def crash(self) -> None:
        """Like kill -9. Its tasks unwind in no virtual time, while its ports refuse them."""
        if self.alive:
            self.alive = False
            self.resume()
            own = [task for task, process in self._loop.tasks.items() if process is self]
            self._loop.cancel_until_done(own)


def current_process() -> Process | None:
    return _PROCESS.get()


def refuse_if_crashed() -> None:
    """A port calls this before any effect, so that a killed process's clean-up has none."""
    process = _PROCESS.get()
    if process is not None and not process.alive:
        raise asyncio.CancelledError


class VirtualClock(Clock):
    """Wall time that follows the loop from a fixed epoch. Change `skew_ms` to make it jump."""

    def __init__(self, seed: int | str = 0, skew_ms: int = 0) -> None:
        super().__init__(random.Random(seed))
        self.skew_ms = skew_ms
        self._elapsed_ms = 0

    def now_ms(self) -> int:
        loop: asyncio.AbstractEventLoop | None = asyncio._get_running_loop()
        if loop is not None:
            self._elapsed_ms = round(loop.time() * 1000)
        return EPOCH_MS + self._elapsed_ms + self.skew_ms
