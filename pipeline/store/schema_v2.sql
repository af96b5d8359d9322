-- The tables that format 2 adds to schema.sql.

-- What the request specified for a generated dialogue. A dialogue with no row has an unknown scene.
CREATE TABLE plans (item BIGINT NOT NULL, scene VARCHAR NOT NULL, user_role VARCHAR, bot_role VARCHAR);

-- The user's changes to a dialogue. The key is the same in every workspace, so a backup can carry the row.
CREATE TABLE curations (
    exact_hash UBIGINT NOT NULL,  -- items.keys[1]
    dropped BOOLEAN NOT NULL,
    edited_text VARCHAR,          -- filtered instead of items.text
    edit_source VARCHAR,          -- the path of the imported file that had the edit
    updated_at DOUBLE NOT NULL    -- seconds since 1970; the latest row wins when a backup is restored
);

-- Words whose approval has ever been revoked, so that restoring an earlier backup does not approve them again.
CREATE TABLE revocations (word VARCHAR NOT NULL, revoked BOOLEAN NOT NULL, updated_at DOUBLE NOT NULL);
