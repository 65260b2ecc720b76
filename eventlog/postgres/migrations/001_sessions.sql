-- The store replaces the schema name "refold" in this file by the one that it was given.
--
-- Every write is one statement, so a host that is paused or cut off never leaves a
-- transaction open. Most are functions, whose plans the server keeps even behind a pooler.
-- Calling any of them twice with the same arguments does no harm, so a host that has
-- lost an answer simply calls again.

-- A row is one host's heartbeat, which keeps all of that host's leases alive.
CREATE TABLE refold.hosts (
    id      uuid PRIMARY KEY,
    name    text NOT NULL,
    expires timestamptz NOT NULL
);

CREATE VIEW refold.live_hosts AS SELECT id, name FROM refold.hosts WHERE expires > now();

CREATE TABLE refold.logs (
    -- A session id that is deleted and used again gets a log with a new id.
    id      uuid PRIMARY KEY,
    -- Null while a long log is still being created.
    session uuid UNIQUE,
    floor   bigint NOT NULL,
    head    bigint NOT NULL,

    -- The epoch changes whenever the lease does. It is random, because a counter
    -- would repeat itself after a backup is restored.
    owner   uuid,
    epoch   uuid NOT NULL,

    -- The catalog's row, or a null in updated if no writer has given one. Indexes hold
    -- updated_second and not updated, so that most appends change no index of this table.
    updated        bigint,
    updated_second bigint,
    parent         uuid,
    pool           uuid,
    labels         uuid[],
    unfinished     boolean NOT NULL DEFAULT false,
    runnable       boolean NOT NULL DEFAULT false,
    waiting        bigint
) WITH (fillfactor = 70);

CREATE INDEX logs_newest     ON refold.logs (updated_second);
CREATE INDEX logs_by_parent  ON refold.logs (parent, updated_second) WHERE parent IS NOT NULL;
CREATE INDEX logs_by_pool    ON refold.logs (pool, updated_second) WHERE pool IS NOT NULL;
CREATE INDEX logs_by_label   ON refold.logs USING gin (labels) WITH (fastupdate = off) WHERE labels IS NOT NULL;
CREATE INDEX logs_unfinished ON refold.logs (updated_second) WHERE unfinished;
CREATE INDEX logs_runnable   ON refold.logs (pool, updated_second) WHERE runnable;
CREATE INDEX logs_waiting    ON refold.logs (updated_second) WHERE waiting IS NOT NULL;

-- A row is one commit, under the position of its last event.
CREATE TABLE refold.commits (
    log   uuid NOT NULL,
    last  bigint NOT NULL,
    frame bytea NOT NULL,
    PRIMARY KEY (log, last)
);

CREATE TABLE refold.caches (
    log      uuid NOT NULL,
    kind     text NOT NULL,
    at       bigint NOT NULL,
    checksum bigint NOT NULL,
    data     bytea NOT NULL,
    PRIMARY KEY (log, kind)
);

-- A row is a request on its way to a log's writer, or the answer on its way back.
-- A crash empties the table, and senders then ask again.
CREATE UNLOGGED TABLE refold.requests (
    id        uuid PRIMARY KEY,
    log       uuid NOT NULL,
    recipient uuid NOT NULL,
    sent      timestamptz NOT NULL DEFAULT now(),
    body      bytea,
    answer    bytea
);

CREATE INDEX requests_unanswered ON refold.requests (recipient) WHERE answer IS NULL;

-- Compressing a large commit would delay its acknowledgement by seconds.
ALTER TABLE refold.commits ALTER frame SET STORAGE EXTERNAL;
ALTER TABLE refold.caches ALTER data SET STORAGE EXTERNAL;
ALTER TABLE refold.requests ALTER body SET STORAGE EXTERNAL;

-- Makes the present transaction's commit wait for the disk, and for any synchronous standby.
CREATE FUNCTION refold.require_durability() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fsync') <> 'on' THEN
        RAISE 'fsync is off' USING ERRCODE = 'RF001';
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Starts a heartbeat, and ends those that have expired and the same host's previous one.
CREATE FUNCTION refold.start_heartbeat(host uuid, host_name text, previous uuid, timeout_ms bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.hosts WHERE id IN (
        SELECT id FROM refold.hosts WHERE id = previous OR expires <= now() FOR UPDATE SKIP LOCKED);
    INSERT INTO refold.hosts VALUES (host, host_name, now() + timeout_ms * interval '1 millisecond');
END $$;

-- Returns false if the heartbeat has ended. It also drops the requests that dead senders left.
CREATE FUNCTION refold.renew_heartbeat(host uuid, timeout_ms bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.requests WHERE id IN (
        SELECT id FROM refold.requests WHERE sent < now() - interval '1 minute' FOR UPDATE SKIP LOCKED);
    UPDATE refold.hosts SET expires = now() + timeout_ms * interval '1 millisecond' WHERE id = host AND expires > now();
    RETURN FOUND;
END $$;

-- Leases a log whose epoch is still the one that the host saw, unless its owner is alive.
-- An expired owner's row is deleted first, so that no late renewal can bring it back.
CREATE FUNCTION refold.take_lease(log_id uuid, seen_epoch uuid, new_epoch uuid, host uuid)
RETURNS SETOF refold.logs LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.hosts WHERE id = (SELECT owner FROM refold.logs WHERE id = log_id) AND expires <= now();
    RETURN QUERY UPDATE refold.logs l SET owner = host, epoch = new_epoch
        WHERE l.id = log_id AND (l.epoch = new_epoch
            OR l.epoch = seen_epoch AND NOT EXISTS (SELECT FROM refold.hosts h WHERE h.id = l.owner))
        RETURNING l.*;
END $$;

-- Frees a lease. The new epoch fences out any of its writes that are still on their way.
CREATE FUNCTION refold.release_lease(log_id uuid, held_epoch uuid)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM refold.require_durability();
    UPDATE refold.logs SET owner = NULL, epoch = gen_random_uuid() WHERE id = log_id AND epoch = held_epoch;
END $$;

-- Appends one commit to each of many logs. It returns the epochs of the commits that it refused
-- because their log is under another epoch or at another position, or null if there are none.
--
-- A commit that is already stored is not refused. Its log's row is written again, so that
-- the answer waits for the standby even if the first attempt stopped waiting for it.
CREATE FUNCTION refold.append(
    log_ids uuid[], epochs uuid[], firsts bigint[], lasts bigint[],
    updateds bigint[], parents uuid[], pools uuid[], label_lists text[],
    unfinisheds boolean[], runnables boolean[], waitings bigint[],
    frame_offsets integer[], frame_sizes integer[], joined_frames bytea)
RETURNS uuid[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    inserted bigint;
    refused uuid[];
BEGIN
    PERFORM refold.require_durability();
    WITH advanced AS (
        UPDATE refold.logs l
        SET head = c.last, updated = c.updated, updated_second = c.updated / 1000, parent = c.parent, pool = c.pool,
            labels = c.labels::uuid[], unfinished = c.unfinished, runnable = c.runnable, waiting = c.waiting
        -- In a select list, unnest streams its rows. In a FROM clause it would copy each array first.
        FROM (SELECT unnest(log_ids), unnest(epochs), unnest(firsts), unnest(lasts), unnest(frame_offsets), unnest(frame_sizes),
                unnest(updateds), unnest(parents), unnest(pools), unnest(label_lists),
                unnest(unfinisheds), unnest(runnables), unnest(waitings))
            AS c (log, epoch, first, last, frame_offset, frame_size, updated, parent, pool, labels, unfinished, runnable, waiting)
        WHERE l.id = c.log AND l.epoch = c.epoch AND l.head = c.first - 1
        RETURNING c.log, c.last, c.frame_offset, c.frame_size
    )
    INSERT INTO refold.commits SELECT log, last, substr(joined_frames, frame_offset + 1, frame_size) FROM advanced;
    GET DIAGNOSTICS inserted = ROW_COUNT;
    IF inserted = cardinality(log_ids) THEN
        RETURN NULL;
    END IF;
    WITH stored AS (
        UPDATE refold.logs l SET head = c.last
        FROM unnest(log_ids, epochs, lasts) AS c (log, epoch, last)
        WHERE l.id = c.log AND l.epoch = c.epoch AND l.head = c.last
        RETURNING c.epoch
    )
    SELECT array_agg(epoch) INTO refused FROM (SELECT unnest(epochs) EXCEPT SELECT epoch FROM stored) AS others (epoch);
    RETURN refused;
END $$;

-- Adds commits to a log that is being created, making its row if need be. The last call
-- names the session, and so publishes the log. Returns false if the lease was lost.
CREATE FUNCTION refold.build_log(
    log_id uuid, held_epoch uuid, host uuid, log_floor bigint, first bigint, lasts bigint[], frames bytea[],
    session_id uuid, new_updated bigint, new_parent uuid, new_pool uuid, new_labels text,
    new_unfinished boolean, new_runnable boolean, new_waiting bigint)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    new_head bigint := lasts[cardinality(lasts)];
BEGIN
    PERFORM refold.require_durability();
    IF first = log_floor THEN
        INSERT INTO refold.logs (id, floor, head, owner, epoch)
        VALUES (log_id, log_floor, log_floor - 1, host, held_epoch) ON CONFLICT (id) DO NOTHING;
    END IF;
    UPDATE refold.logs
    SET session = session_id, head = new_head, updated = new_updated, updated_second = new_updated / 1000,
        parent = new_parent, pool = new_pool, labels = new_labels::uuid[],
        unfinished = new_unfinished, runnable = new_runnable, waiting = new_waiting
    WHERE id = log_id AND epoch = held_epoch AND head IN (first - 1, new_head);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO refold.commits SELECT log_id, * FROM unnest(lasts, frames) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Deletes a leased log and all that belongs to it. Returns false if the log is still there.
CREATE FUNCTION refold.erase_log(log_id uuid, held_epoch uuid)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.logs WHERE id = log_id AND epoch = held_epoch;
    IF NOT FOUND THEN
        RETURN NOT EXISTS (SELECT FROM refold.logs WHERE id = log_id);
    END IF;
    DELETE FROM refold.commits WHERE log = log_id;
    DELETE FROM refold.caches WHERE log = log_id;
    DELETE FROM refold.requests WHERE log = log_id;
    RETURN true;
END $$;

-- Deletes the logs whose hosts died or gave up while creating them.
CREATE FUNCTION refold.erase_unpublished_logs() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refold.erase_log(l.id, l.epoch) FROM refold.logs l
    WHERE l.session IS NULL AND NOT EXISTS (SELECT FROM refold.live_hosts h WHERE h.id = l.owner);
END $$;

-- Deletes the commits that end before a position, but never the last. Returns false if the lease was lost.
CREATE FUNCTION refold.prune_log(log_id uuid, held_epoch uuid, keep_from bigint)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    new_floor bigint;
BEGIN
    PERFORM refold.require_durability();
    UPDATE refold.logs l
    SET floor = coalesce(
        (SELECT max(c.last) + 1 FROM refold.commits c WHERE c.log = log_id AND c.last < least(keep_from, l.head)), l.floor)
    WHERE l.id = log_id AND l.epoch = held_epoch
    RETURNING l.floor INTO new_floor;
    DELETE FROM refold.commits WHERE log = log_id AND last < new_floor;
    RETURN new_floor IS NOT NULL;
END $$;

-- Stores a cache. Returns false if the lease was lost.
CREATE FUNCTION refold.put_cache(log_id uuid, held_epoch uuid, new_kind text, new_at bigint, new_checksum bigint, new_data bytea)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    INSERT INTO refold.caches
    SELECT id, new_kind, new_at, new_checksum, new_data FROM refold.logs WHERE id = log_id AND epoch = held_epoch FOR KEY SHARE
    ON CONFLICT (log, kind) DO UPDATE SET at = excluded.at, checksum = excluded.checksum, data = excluded.data;
    RETURN FOUND;
END $$;
