"""The memory that Python shares with the native runner, as positions of 64-bit words."""

# A program is a header, then for each launch a step header and the kernel's arguments.
POOL, WORKER, GUEST, TEAM_RUN, TEAM_SIZE = range(5)
IS_LONG, IS_BRIEF, SLACK, INTEGER_TYPE, STEP_COUNT, FIRST_STEP = range(5, 11)
ENTRY, TASKS, LENGTH, ARGUMENTS = range(4)

# A call's slots hold the addresses of the fault record and then of its buffers.
MAX_SLOTS = 32
FAULT_WORDS = 4  # whether there is a fault, the bad item, its bound, the step

# The pool. Words that different threads write lie in different cache lines.
THREADS, IS_FORKED, STARTED, BUSY, LAST_CALL = 0, 1, 2, 8, 9
UNCLAIMED, JOB_STEP, JOB_SLOTS, CALLER = range(16, 20)
UNFINISHED, VACANCIES, WORKED, TEAM_BARRED_UNTIL = range(24, 28)
SEATS, SEAT_WORDS = 32, 8  # one seat for each worker
SEAT_POOL, SEAT_NUMBER, SEAT_LOCK, SEAT_ASLEEP = range(4)
MAX_THREADS = 1024
POOL_WORDS = SEATS + SEAT_WORDS * MAX_THREADS
