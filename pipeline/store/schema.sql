-- Source data. These tables are append-only, except for settings and the removal of an import.

-- Names: 'format', 'wordlist', 'base_wordlist' (without the approvals),
-- 'reconciled_request_id' (see ledger.py), 'wal_required' (see connection.py).
CREATE TABLE settings (name VARCHAR NOT NULL, value VARCHAR NOT NULL);
CREATE TABLE approvals (word VARCHAR NOT NULL);

-- Costs are in nanodollars. A request is written before it is sent, and costs `reserved` until it has a response.
-- A correction from the account balance is a request whose response has no content; its cost may be negative.
CREATE TABLE requests (
    id BIGINT NOT NULL,
    source VARCHAR NOT NULL,     -- 'api' or 'starter'
    kind VARCHAR NOT NULL,       -- 'dialogues', 'sentences', 'exchanges' (dialogue templates) or 'repairs'
    prompt VARCHAR NOT NULL,     -- the part of the prompt that varies
    turns BIGINT[][] NOT NULL,   -- for repairs: [item, turn] of each numbered line
    reserved BIGINT NOT NULL,
    sent_at DOUBLE NOT NULL      -- seconds since 1970
);
CREATE TABLE replies (
    request BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    output_cost BIGINT NOT NULL,
    content VARCHAR,             -- NULL if the request failed
    finish_reason VARCHAR NOT NULL,  -- or the error message
    model VARCHAR,
    system_fingerprint VARCHAR,
    input_tokens BIGINT,         -- NULL if the server reported no usage
    cached_tokens BIGINT,
    output_tokens BIGINT
);

-- One dialogue, template or passage, before any repair. Turns are lines.
CREATE TABLE items (
    id BIGINT NOT NULL,
    source VARCHAR NOT NULL,     -- 'api', 'starter' or the path of an imported file
    request BIGINT,
    kind VARCHAR NOT NULL,       -- 'dialogues', 'sentences', 'exchanges' or 'passages'
    text VARCHAR NOT NULL,
    filtered BOOLEAN NOT NULL,   -- whether the vocabulary filter applies
    side VARCHAR NOT NULL,       -- 'train' or 'val': the split
    keys UBIGINT[] NOT NULL,     -- deduplication hashes
    duplicate_of BIGINT,
    may_cut BOOLEAN NOT NULL
);
CREATE TABLE rewrites (item BIGINT NOT NULL, turn BIGINT NOT NULL, request BIGINT NOT NULL, text VARCHAR);
CREATE TABLE parsed (request BIGINT NOT NULL);  -- responses that have been parsed into items or rewrites
CREATE TABLE losses (request BIGINT NOT NULL, reason VARCHAR NOT NULL);  -- parse errors

-- Derived from the tables above and the word list.

CREATE TABLE verdicts (
    item BIGINT NOT NULL,
    reason VARCHAR NOT NULL,
    text VARCHAR,                -- as kept; NULL if nothing is
    tokens BIGINT NOT NULL,      -- above 0 for kept dialogues, and for nothing else
    rejected VARCHAR[] NOT NULL,
    blockers VARCHAR             -- JSON: the blocking words
);
CREATE TABLE bad_turns (item BIGINT NOT NULL, turn BIGINT NOT NULL, text VARCHAR NOT NULL, words VARCHAR[] NOT NULL);
CREATE TABLE expansions (
    item BIGINT NOT NULL,
    kind VARCHAR NOT NULL,
    side VARCHAR NOT NULL,
    rank INTEGER NOT NULL,       -- its index among the expansions of its template
    key UBIGINT NOT NULL,
    text VARCHAR NOT NULL
);

CREATE VIEW judged AS
    SELECT i.id, i.source, i.request, i.kind, i.side, i.filtered, i.text AS original, v.* EXCLUDE (item)
    FROM items i JOIN verdicts v ON v.item = i.id;
CREATE VIEW ledger AS
    SELECT q.id, q.kind, coalesce(r.cost, q.reserved) AS cost, coalesce(r.output_cost, 0) AS output_cost,
        r.content IS NOT NULL AS answered, r.output_tokens IS NOT NULL AS confirmed
    FROM requests q LEFT JOIN replies r ON r.request = q.id WHERE q.source = 'api';
