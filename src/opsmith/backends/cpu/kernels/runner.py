"""Runs a program of launches, alone or with a pool of workers.

The caller claims tasks along with the workers and never waits for one to wake, so a sleeping,
missing or forked-away worker costs only time. A caller that finds the pool busy works alone.
"""

from typing import Any

from opsmith.backends.cpu import layout as at
from opsmith.backends.cpu.layout import FAULT_WORDS, JOB_WORDS, MAX_SLOTS
from opsmith.backends.cpu.memory import address_of, stack
from opsmith.backends.cpu.threads import (
    atomic_add,
    atomic_load,
    atomic_replace,
    atomic_store,
    call,
    nanoseconds,
    pause,
    words_at,
)
from opsmith.backends.cpu.tracing import helper

# A worker looks for the next launch for about 100 microseconds before it sleeps.
IDLE_SPINS = 4000
# OpenMP waits for every thread, which on a busy machine can take a time slice. Such a stall rests
# the team for many times as long, less a grace that a stall now and then does not use up.
STALL_NANOSECONDS, GRACE_NANOSECONDS, REST_PER_STALL = 500_000, 200_000_000, 32
# A brief program is shared only this soon after the last ended, since waking a thread takes longer.
AWAKE_NANOSECONDS = 100_000
# An object's header ends with its type; an ndarray's data pointer comes next.
HEADER_WORDS = object.__basicsize__ // 8


@helper
def wait_for(word: Any, value: Any) -> None:
    spins = 0
    while atomic_load(word) != value:
        spins += 1
        if spins < 2000:
            pause()
        else:
            call("sched_yield")  # the thread we wait for may need this core


@helper
def claim_tasks(pool: Any) -> None:
    unclaimed = atomic_load(pool + at.UNCLAIMED)
    while unclaimed > 0:
        # The job is read after the claim, which is what keeps it from being replaced.
        if atomic_replace(pool + at.UNCLAIMED, unclaimed, unclaimed - 1):
            step = words_at(pool[at.JOB_STEP])
            task = step[at.TASKS] - unclaimed
            call(step[at.ENTRY], task, step + at.ARGUMENTS, pool[at.JOB_SLOTS])
            atomic_add(pool + at.UNFINISHED, -1)
        unclaimed = atomic_load(pool + at.UNCLAIMED)


def work(seat_address: int, _second: int, _third: int) -> int:
    """The life of a worker thread, which never holds the GIL."""
    seat = words_at(seat_address)
    pool = words_at(seat[at.SEAT_POOL])
    idle = 0
    while atomic_load(pool + at.THREADS) > 0:
        wanted = seat[at.SEAT_NUMBER] < pool[at.THREADS] - 1
        if wanted and atomic_load(pool + at.UNCLAIMED) > 0:
            claim_tasks(pool)
            idle = 0
        elif wanted and idle < IDLE_SPINS:
            pause()
            idle += 1
            if idle % 128 == 0:
                call("sched_yield")  # another library's threads may need this core
        else:
            atomic_store(seat + at.SEAT_ASLEEP, 1)
            call("PyThread_acquire_lock", seat[at.SEAT_LOCK], 1)
            idle = 0
    return 0


def help_out(job_address: int, _second: int, _third: int) -> int:
    """What each thread of an OpenMP team does. The team may be larger than is wanted.

    A thread starts with the task of its own number, since claiming one takes a trip between cores.
    """
    job = words_at(job_address)
    program, step = words_at(job[at.TEAM_PROGRAM]), words_at(job[at.TEAM_STEP])
    number = task = call(program[at.MEMBER_NUMBER]) & 0xFFFFFFFF
    members = min(job[at.WANTED], call(program[at.MEMBER_COUNT]) & 0xFFFFFFFF)
    done, start = 0, nanoseconds()
    while number < members and task < step[at.TASKS]:
        call(step[at.ENTRY], task, step + at.ARGUMENTS, job[at.TEAM_SLOTS])
        done += 1
        task = members + (atomic_add(job + at.CLAIMED, 1) if step[at.TASKS] > members else 0)
    if number == 0:
        job[at.ALONE] = (nanoseconds() - start) * step[at.TASKS] // done
    return 0


@helper
def run_on_team(program: Any, pool: Any, step: Any, slots: Any) -> None:
    job, start = stack(pool, JOB_WORDS), nanoseconds()
    job[at.TEAM_PROGRAM], job[at.TEAM_STEP] = address_of(program), address_of(step)
    job[at.TEAM_SLOTS], job[at.WANTED] = address_of(slots), pool[at.THREADS]
    job[at.CLAIMED] = 0
    # The whole team, since OpenMP ends the threads that a smaller one leaves out.
    call(program[at.TEAM_RUN], program[at.GUEST], job, 0, 0)
    stall = nanoseconds() - start - job[at.ALONE]
    if stall > STALL_NANOSECONDS:
        rested = max(pool[at.TEAM_BARRED_UNTIL], start - GRACE_NANOSECONDS)
        pool[at.TEAM_BARRED_UNTIL] = rested + min(REST_PER_STALL * stall, 10**9)


@helper
def start_workers(pool: Any, worker: int) -> None:
    while pool[at.STARTED] < pool[at.THREADS] - 1:
        seat = pool + (at.SEATS + at.SEAT_WORDS * pool[at.STARTED])
        seat[at.SEAT_POOL] = address_of(pool)
        seat[at.SEAT_NUMBER] = pool[at.STARTED]
        seat[at.SEAT_LOCK] = call("PyThread_allocate_lock")
        call("PyThread_acquire_lock", seat[at.SEAT_LOCK], 1)
        call("PyThread_start_new_thread", worker, seat)
        pool[at.STARTED] += 1


@helper
def run_on_workers(pool: Any, step: Any, slots: Any) -> None:
    pool[at.JOB_STEP] = address_of(step)
    pool[at.JOB_SLOTS] = address_of(slots)
    atomic_store(pool + at.UNFINISHED, step[at.TASKS] - 1)
    atomic_store(pool + at.UNCLAIMED, step[at.TASKS] - 1)
    for number in range(min(step[at.TASKS], pool[at.THREADS]) - 1):
        seat = pool + (at.SEATS + at.SEAT_WORDS * number)
        if seat[at.SEAT_ASLEEP] and atomic_replace(seat + at.SEAT_ASLEEP, 1, 0):
            call("PyThread_release_lock", seat[at.SEAT_LOCK])
    # The first task is always the caller's, whose cache then tends to hold its data.
    call(step[at.ENTRY], 0, step + at.ARGUMENTS, slots)
    claim_tasks(pool)
    wait_for(pool + at.UNFINISHED, 0)


def run(program_object: int, objects_address: int, count: int) -> Any:
    """A Python function of ndarrays or addresses; it returns None or a fault record as bytes."""
    program = words_at(call("PyBytes_AsString", program_object))
    pool = words_at(program[at.POOL])
    fault, slots = stack(program, FAULT_WORDS), stack(program, MAX_SLOTS)
    fault[0] = 0
    slots[0] = address_of(fault)
    for i in range(count):
        item = words_at(words_at(objects_address)[i])
        if item[HEADER_WORDS - 1] == program[at.INTEGER_TYPE]:
            slots[i + 1] = call("PyLong_AsVoidPtr", item)
        else:
            slots[i + 1] = item[HEADER_WORDS]

    slots[count] = slots[count] + program[at.SLACK] & ~program[at.SLACK]

    thread_state, on_team, may_share = 0, False, False
    if program[at.WORKER]:
        now = nanoseconds()
        may_share = now - pool[at.LAST_CALL] < AWAKE_NANOSECONDS or program[at.IS_BRIEF] == 0
        if program[at.GUEST] and not pool[at.IS_FORKED] and now > pool[at.TEAM_BARRED_UNTIL]:
            on_team = call(program[at.TEAM_SIZE]) & 0xFFFFFFFF >= pool[at.THREADS]
    if may_share and not on_team:
        start_workers(pool, program[at.WORKER])
    if program[at.IS_LONG]:
        thread_state = call("PyEval_SaveThread")
    step = program + at.FIRST_STEP
    for number in range(program[at.STEP_COUNT]):
        is_split = may_share and step[at.TASKS] > 1 and pool[at.THREADS] > 1
        shared = is_split and atomic_replace(pool + at.BUSY, 0, 1)
        if shared:
            if on_team:
                run_on_team(program, pool, step, slots)
            else:
                run_on_workers(pool, step, slots)
            atomic_store(pool + at.BUSY, 0)
        # Tasks race to report a fault, so a step that found one runs again, in order.
        if fault[0] or not shared:
            fault[0] = 0
            for task in range(step[at.TASKS]):
                if not fault[0]:
                    call(step[at.ENTRY], task, step + at.ARGUMENTS, slots)
        if fault[0]:
            fault[3] = number
            break
        step = step + step[at.LENGTH]
    if program[at.WORKER]:
        pool[at.LAST_CALL] = nanoseconds()
    if thread_state:
        call("PyEval_RestoreThread", thread_state)
    if fault[0]:
        return call("PyBytes_FromStringAndSize", fault, 8 * FAULT_WORDS)
    fault[1] = 0
    return call("Py_BuildValue", fault + 1)  # the empty format builds None
