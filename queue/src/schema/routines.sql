-- Schedules and event rules.
CREATE TABLE routines (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT,
    project TEXT NOT NULL,
    definition TEXT NOT NULL,
    listens TEXT,                          -- a rule's cause in words, such as 'failed nightly'
    environment_id INTEGER NOT NULL,
    parent_id INTEGER,                     -- the task whose agent made it, and pays for it
    paused TEXT,                           -- why
    next_at INTEGER,                       -- a schedule's next slot, or when a rule's events are due
    planned_at INTEGER,                    -- when a schedule's next slot was worked out
    cursor TEXT,                           -- the last commit that a rule saw
    failures INTEGER NOT NULL DEFAULT 0,
    failed_at INTEGER,
    removed_at INTEGER
);
CREATE INDEX routines_next ON routines (next_at) WHERE next_at IS NOT NULL;
CREATE INDEX routines_planned ON routines (planned_at) WHERE planned_at IS NOT NULL;
CREATE INDEX routines_listening ON routines (listens) WHERE listens IS NOT NULL;
CREATE INDEX routines_live ON routines (removed_at, paused);
CREATE INDEX routines_named ON routines (name);

-- What came of each slot, event or file. `key` is what may happen only once.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    routine_id INTEGER NOT NULL,
    key TEXT,
    at INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    task_id INTEGER,
    note TEXT
);
CREATE UNIQUE INDEX runs_once ON runs (routine_id, key) WHERE key IS NOT NULL;
CREATE INDEX runs_routine ON runs (routine_id);
CREATE INDEX runs_task ON runs (task_id) WHERE task_id IS NOT NULL;

-- Events that a rule has not acted on yet.
CREATE TABLE signals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    routine_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    text TEXT NOT NULL,
    chain INTEGER NOT NULL
);
CREATE INDEX signals_routine ON signals (routine_id);

-- Notifications that have not reached every channel yet.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    reached TEXT NOT NULL DEFAULT '[]',
    notification TEXT NOT NULL
);
CREATE INDEX outbox_due ON outbox (due_at);

-- The task whose agent queued this one, and the routine whose budget it counts against.
ALTER TABLE tasks ADD COLUMN parent_id INTEGER;
ALTER TABLE tasks ADD COLUMN routine_id INTEGER;
-- How many rules set each other off to make it.
ALTER TABLE tasks ADD COLUMN chain INTEGER NOT NULL DEFAULT 0;
-- What its descendants have used.
ALTER TABLE tasks ADD COLUMN spent_below INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN tokens_below INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN awaits_children INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN messages_sent INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tasks_parent ON tasks (parent_id) WHERE parent_id IS NOT NULL;

ALTER TABLE ledger ADD COLUMN routine_id INTEGER;
CREATE INDEX ledger_routine ON ledger (routine_id, at) WHERE routine_id IS NOT NULL;

ALTER TABLE batches ADD COLUMN announced INTEGER NOT NULL DEFAULT 0;
