-- Times are milliseconds since 1970; money is millionths of a dollar.

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    title TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    outcome TEXT,
    hold TEXT,
    priority INTEGER NOT NULL,
    tags TEXT,
    key TEXT,
    project TEXT NOT NULL,
    batch_id INTEGER,
    environment_id INTEGER NOT NULL,
    review TEXT,

    created_at INTEGER NOT NULL,
    ready_at INTEGER,                      -- set exactly while a worker could take it
    due_at INTEGER,
    deadline INTEGER,
    ended_at INTEGER,
    removed_at INTEGER,

    foreground INTEGER NOT NULL DEFAULT 0, -- belongs to a `run`, not to the supervisor
    lease INTEGER NOT NULL DEFAULT 0,
    runner TEXT,
    worker_pid INTEGER,
    host TEXT,
    lease_expires INTEGER,
    headway INTEGER NOT NULL DEFAULT 0,    -- under this lease: 0 nothing, 1 started, 2 progress
    doom TEXT,                             -- the ending it gets as soon as its work is saved
    has_folder INTEGER NOT NULL DEFAULT 0,
    unsaved INTEGER NOT NULL DEFAULT 0,    -- its checkout may hold work that no branch has

    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    turns INTEGER NOT NULL DEFAULT 0,
    running_ms INTEGER NOT NULL DEFAULT 0,

    retries INTEGER NOT NULL,              -- these four repeat the spec, which is too big to read on each call
    budget INTEGER,
    max_turns INTEGER,
    local_only INTEGER NOT NULL,

    model TEXT,
    key_source TEXT,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cache_read_tokens INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens INTEGER NOT NULL DEFAULT 0,
    spent INTEGER NOT NULL DEFAULT 0,
    unpriced_tokens INTEGER NOT NULL DEFAULT 0,
    cost_unknown INTEGER NOT NULL DEFAULT 0,

    branch TEXT,
    base_commit TEXT,
    tip_commit TEXT,
    verified INTEGER,
    flags TEXT,
    result TEXT,
    errors TEXT
);
CREATE INDEX tasks_ready ON tasks (priority, id) WHERE ready_at IS NOT NULL;
CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_deadline ON tasks (deadline) WHERE deadline IS NOT NULL AND ended_at IS NULL;
CREATE INDEX tasks_doomed ON tasks (id) WHERE doom IS NOT NULL;
CREATE INDEX tasks_state ON tasks (state);
CREATE INDEX tasks_batch ON tasks (batch_id, state) WHERE batch_id IS NOT NULL;
CREATE INDEX tasks_ended ON tasks (ended_at) WHERE ended_at IS NOT NULL;
CREATE UNIQUE INDEX tasks_key ON tasks (key) WHERE key IS NOT NULL;

CREATE TABLE specs (task_id INTEGER PRIMARY KEY, spec TEXT NOT NULL);

CREATE TABLE dependencies (
    task_id INTEGER NOT NULL,
    after_id INTEGER NOT NULL,
    PRIMARY KEY (task_id, after_id)
) WITHOUT ROWID;
CREATE INDEX dependencies_after ON dependencies (after_id);

CREATE TABLE journal (task_id INTEGER NOT NULL, seq INTEGER NOT NULL, at INTEGER NOT NULL, event TEXT NOT NULL);
CREATE UNIQUE INDEX journal_order ON journal (task_id, seq);
-- When each task ran, without a walk through all that it said.
CREATE INDEX journal_stints ON journal (task_id, seq)
    WHERE substr(event, 1, 17) IN ('{"type":"started"', '{"type":"stopped"');

-- Messages for a task that it has not read yet.
CREATE TABLE inbox (id INTEGER PRIMARY KEY, task_id INTEGER NOT NULL, text TEXT NOT NULL);
CREATE INDEX inbox_task ON inbox (task_id);

CREATE TABLE ops (id INTEGER PRIMARY KEY, task_id INTEGER, at INTEGER NOT NULL, author TEXT NOT NULL, op TEXT NOT NULL);
CREATE INDEX ops_task ON ops (task_id);

-- The answers to recent ops, for a client that must ask again after a crash.
CREATE TABLE tickets (ticket INTEGER NOT NULL, at INTEGER NOT NULL, ids TEXT NOT NULL, PRIMARY KEY (ticket)) WITHOUT ROWID;

-- Submitters' variables. Of a secret one only the name and a fingerprint are kept.
CREATE TABLE environments (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, content TEXT NOT NULL);

CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    budget INTEGER,
    spent INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE days (
    day TEXT PRIMARY KEY,
    spent INTEGER NOT NULL DEFAULT 0,
    unpriced_tokens INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- One row for each model call. While `open`, the amounts are its reserved worst case.
CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    task_id INTEGER NOT NULL,
    batch_id INTEGER,
    at INTEGER NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    key_source TEXT,
    open INTEGER NOT NULL,
    cost INTEGER,                          -- null when the price is unknown
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX ledger_open ON ledger (task_id) WHERE open;

CREATE TABLE provider_holds (provider TEXT PRIMARY KEY, why TEXT NOT NULL, until INTEGER) WITHOUT ROWID;

CREATE TABLE switches (name TEXT PRIMARY KEY) WITHOUT ROWID;
