"""The memory that Python shares with the native runner, as positions of 64-bit words."""

# A program is a header, then for each launch a step header and the kernel's arguments.
POOL, WORKER, GUEST, TEAM_RUN, TEAM_SIZE, MEMBER_NUMBER, MEMBER_COUNT = range(7)
IS_LONG, IS_BRIEF, SLACK, INTEGER_TYPE, STEP_COUNT, FIRST_STEP = range(7, 13)
ENTRY, TASKS, LENGTH, ARGUMENTS = range(4)

# A call's slots hold the addresses of the fault record and then of its buffers.
MAX_SLOTS = 32
FAULT_WORDS = 4  # whether there is a fault, the bad item, its bound, the step

# What an OpenMP team is handed. ALONE is how long the caller would have taken by itself.
TEAM_PROGRAM, TEAM_STEP, TEAM_SLOTS, WANTED, CLAIMED = range(5)
ALONE, JOB_WORDS = 8, 9

# The pool. Words that different threads write lie in different cache lines.
THREADS, IS_FORKED, STARTED, BUSY, LAST_CALL, TEAM_BARRED_UNTIL = 0, 1, 2, 8, 9, 10
UNCLAIMED, JOB_STEP, JOB_SLOTS, UNFINISHED = 16, 17, 18, 24
SEATS, SEAT_WORDS = 32, 8  # one seat for each worker
SEAT_POOL, SEAT_NUMBER, SEAT_LOCK, SEAT_ASLEEP = range(4)
MAX_THREADS = 1024
POOL_WORDS = SEATS + SEAT_WORDS * MAX_THREADS
