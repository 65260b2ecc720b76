-- Hosts of schema 1 go on calling its functions until their heartbeats end, so each of those keeps
-- its signature and its promise. The notes at the top of the first step hold here too.

-- Marks is null in a row that is outdated: a host of schema 1 wrote it, and gave none of these three.
-- Only such hosts read runnable. An append clears it, so that they leave alone what they cannot read.
ALTER TABLE refold.logs ADD name uuid, ADD due bigint, ADD marks integer;

CREATE INDEX logs_outdated  ON refold.logs (updated_second) WHERE marks IS NULL;
CREATE INDEX logs_by_marks  ON refold.logs (marks, updated_second) WHERE marks > 0;
CREATE INDEX logs_by_due    ON refold.logs (due) WHERE due IS NOT NULL;
CREATE INDEX logs_by_name   ON refold.logs (name, updated_second) WHERE name IS NOT NULL;
CREATE INDEX logs_by_suffix ON refold.logs (reverse(session::text) COLLATE "C");

-- A row is a log that has left the table logs, and whose commits and caches are still to be deleted.
CREATE TABLE refold.fenced_logs (
    log     uuid PRIMARY KEY,
    session uuid NOT NULL
);

-- An open snapshot keeps deleted requests in the index. A poll passes them by, since it asks only for recent ones.
DROP INDEX refold.requests_unanswered;
CREATE INDEX requests_unanswered ON refold.requests (recipient, sent) WHERE answer IS NULL;

-- Makes the present transaction's commit wait for the disk, and for any synchronous standby.
-- If that wait is cancelled the commit still succeeds, and only a warning tells the host.
CREATE OR REPLACE FUNCTION refold.require_durability() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fsync') <> 'on' THEN
        RAISE 'fsync is off' USING ERRCODE = 'RF001';
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
END $$;

-- Makes the present transaction wait until the standby has all that is visible now. A statement calls this
-- when it finds its work done already, because a transaction that writes nothing waits for nothing.
CREATE FUNCTION refold.confirm_visible() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refold.require_durability();
    UPDATE refold.schema_version SET version = version WHERE version = 1;
END $$;

-- Returns false if the heartbeat has ended.
CREATE OR REPLACE FUNCTION refold.renew_heartbeat(host uuid, timeout_ms bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refold.require_durability();
    UPDATE refold.hosts SET expires = now() + timeout_ms * interval '1 millisecond' WHERE id = host AND expires > now();
    RETURN FOUND;
END $$;

-- Leases a log whose epoch is still the one that the host saw, unless its owner is alive.
-- An expired owner's row is deleted first, so that no late renewal can bring it back.
CREATE FUNCTION refold.lease_log(log_id uuid, seen_epoch uuid, new_epoch uuid, host uuid)
RETURNS SETOF refold.logs LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.hosts WHERE id = (SELECT owner FROM refold.logs WHERE id = log_id) AND expires <= now();
    RETURN QUERY UPDATE refold.logs l SET owner = host, epoch = new_epoch
        WHERE l.id = log_id AND (l.epoch = new_epoch
            OR l.epoch = seen_epoch AND NOT EXISTS (SELECT FROM refold.hosts h WHERE h.id = l.owner))
        RETURNING l.*;
END $$;

-- Leases a log to a host of schema 1. Its appends will not keep the new columns true, so the row becomes outdated.
CREATE OR REPLACE FUNCTION refold.take_lease(log_id uuid, seen_epoch uuid, new_epoch uuid, host uuid)
RETURNS SETOF refold.logs LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refold.lease_log(log_id, seen_epoch, new_epoch, host);
    RETURN QUERY UPDATE refold.logs l SET name = NULL, due = NULL, marks = NULL
        WHERE l.id = log_id AND l.epoch = new_epoch RETURNING l.*;
END $$;

-- Frees a lease. The new epoch fences out any of its writes that are still on their way.
CREATE OR REPLACE FUNCTION refold.release_lease(log_id uuid, held_epoch uuid)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM refold.require_durability();
    UPDATE refold.logs SET owner = NULL, epoch = gen_random_uuid() WHERE id = log_id AND epoch = held_epoch;
    IF NOT FOUND THEN
        PERFORM refold.confirm_visible();
    END IF;
END $$;

-- Appends one commit to each of many logs. It returns the epochs of the commits that it refused
-- because their log is under another epoch or at another position, or null if there are none.
--
-- A commit that is already stored is not refused. Its log's row is written again, so that
-- the answer waits for the standby even if the first attempt stopped waiting for it.
CREATE FUNCTION refold.append(
    log_ids uuid[], epochs uuid[], firsts bigint[], lasts bigint[],
    updateds bigint[], parents uuid[], pools uuid[], label_lists text[], unfinisheds boolean[], waitings bigint[],
    names uuid[], dues bigint[], mark_sets integer[],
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
            labels = c.labels::uuid[], unfinished = c.unfinished, waiting = c.waiting,
            name = c.name, due = c.due, marks = c.marks, runnable = false
        -- In a select list, unnest streams its rows. In a FROM clause it would copy each array first.
        FROM (SELECT unnest(log_ids), unnest(epochs), unnest(firsts), unnest(lasts), unnest(frame_offsets), unnest(frame_sizes),
                unnest(updateds), unnest(parents), unnest(pools), unnest(label_lists), unnest(unfinisheds), unnest(waitings),
                unnest(names), unnest(dues), unnest(mark_sets))
            AS c (log, epoch, first, last, frame_offset, frame_size, updated, parent, pool, labels, unfinished, waiting, name, due, marks)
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
    log_id uuid, held_epoch uuid, host uuid, log_floor bigint, first bigint, lasts bigint[], frames bytea[], session_id uuid,
    new_updated bigint, new_parent uuid, new_pool uuid, new_labels text, new_unfinished boolean, new_waiting bigint,
    new_name uuid, new_due bigint, new_marks integer)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    new_head bigint := lasts[cardinality(lasts)];
BEGIN
    PERFORM refold.require_durability();
    IF first = log_floor THEN
        INSERT INTO refold.logs (id, session, floor, head, owner, epoch,
            updated, updated_second, parent, pool, labels, unfinished, waiting, name, due, marks)
        VALUES (log_id, session_id, log_floor, new_head, host, held_epoch, new_updated, new_updated / 1000,
            new_parent, new_pool, new_labels::uuid[], new_unfinished, new_waiting, new_name, new_due, new_marks)
        ON CONFLICT (id) DO NOTHING;
        IF FOUND THEN
            INSERT INTO refold.commits SELECT log_id, * FROM unnest(lasts, frames) ON CONFLICT DO NOTHING;
            RETURN true;
        END IF;
    END IF;
    UPDATE refold.logs
    SET session = session_id, head = new_head, updated = new_updated, updated_second = new_updated / 1000,
        parent = new_parent, pool = new_pool, labels = new_labels::uuid[], unfinished = new_unfinished, waiting = new_waiting,
        name = new_name, due = new_due, marks = new_marks
    WHERE id = log_id AND epoch = held_epoch AND head IN (first - 1, new_head);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO refold.commits SELECT log_id, * FROM unnest(lasts, frames) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Stores the catalog's row of a log that nobody has leased since its epoch and its head were seen.
-- The new epoch fences out the late appends of an owner whose heartbeat has ended.
CREATE FUNCTION refold.mend_listing(
    log_id uuid, seen_epoch uuid, seen_head bigint,
    new_updated bigint, new_parent uuid, new_pool uuid, new_labels text, new_unfinished boolean, new_waiting bigint,
    new_name uuid, new_due bigint, new_marks integer)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- If this is lost, the row is only mended again.
    PERFORM set_config('synchronous_commit', 'off', true);
    DELETE FROM refold.hosts WHERE id = (SELECT owner FROM refold.logs WHERE id = log_id) AND expires <= now();
    UPDATE refold.logs l
    SET owner = NULL, epoch = gen_random_uuid(), updated = new_updated, updated_second = new_updated / 1000,
        parent = new_parent, pool = new_pool, labels = new_labels::uuid[], unfinished = new_unfinished, waiting = new_waiting,
        name = new_name, due = new_due, marks = new_marks
    WHERE l.id = log_id AND l.epoch = seen_epoch AND l.head = seen_head AND NOT EXISTS (SELECT FROM refold.hosts h WHERE h.id = l.owner);
END $$;

-- Returns the logs that are due, of one pool or of all. Statistics of due times age quickly, so the planner is left
-- no choice. Only a plain scan of the index also marks the entries of deleted rows, which later scans then pass by.
CREATE FUNCTION refold.due_logs(due_by bigint, only_pool uuid) RETURNS SETOF refold.logs LANGUAGE plpgsql STABLE ROWS 10
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM refold.logs WHERE due <= due_by AND (only_pool IS NULL OR pool = only_pool);
END $$;

-- Returns each set of marks that some row has, for one look into the index each.
CREATE FUNCTION refold.mark_sets() RETURNS SETOF integer LANGUAGE plpgsql STABLE ROWS 10 SET enable_seqscan = off AS $$
DECLARE
    found_set integer := 0;
BEGIN
    LOOP
        SELECT marks INTO found_set FROM refold.logs WHERE marks > 0 AND marks > found_set ORDER BY marks LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT found_set;
    END LOOP;
END $$;

-- Deletes all that belongs to a log, but for its row.
CREATE FUNCTION refold.erase_contents(log_id uuid) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM refold.commits WHERE log = log_id;
    DELETE FROM refold.caches WHERE log = log_id;
    DELETE FROM refold.requests WHERE log = log_id;
END $$;

-- Deletes a leased log and all that belongs to it. Returns false if the log is still there.
CREATE OR REPLACE FUNCTION refold.erase_log(log_id uuid, held_epoch uuid)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.logs WHERE id = log_id AND epoch = held_epoch;
    IF NOT FOUND THEN
        PERFORM refold.confirm_visible();
        RETURN NOT EXISTS (SELECT FROM refold.logs WHERE id = log_id);
    END IF;
    PERFORM refold.erase_contents(log_id);
    RETURN true;
END $$;

-- Moves a session's log to fenced_logs, whoever holds it, and deletes the requests for it.
CREATE FUNCTION refold.fence_session(session_id uuid) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    log_id uuid;
BEGIN
    PERFORM refold.require_durability();
    DELETE FROM refold.logs WHERE session = session_id RETURNING id INTO log_id;
    IF NOT FOUND THEN
        PERFORM refold.confirm_visible();
        RETURN;
    END IF;
    INSERT INTO refold.fenced_logs VALUES (log_id, session_id) ON CONFLICT DO NOTHING;
    DELETE FROM refold.requests WHERE log = log_id;
END $$;

-- Deletes all that is left of a fenced session. A fork or an import that a crash cut short may hold a copy of its words.
CREATE FUNCTION refold.purge_session(session_id uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    log_id uuid;
BEGIN
    PERFORM refold.erase_unpublished_logs();
    FOR log_id IN DELETE FROM refold.fenced_logs WHERE session = session_id RETURNING log LOOP
        PERFORM refold.erase_contents(log_id);
    END LOOP;
    PERFORM refold.confirm_visible();
END $$;

-- Makes the writes of a creation and an append, and takes them back.
CREATE FUNCTION refold.probe() RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    log_id uuid := gen_random_uuid();
BEGIN
    PERFORM refold.require_durability();
    INSERT INTO refold.logs (id, floor, head, epoch, marks) VALUES (log_id, 1, 0, log_id, 0);
    UPDATE refold.logs SET head = 1 WHERE id = log_id;
    INSERT INTO refold.commits VALUES (log_id, 1, convert_to(repeat('0', 1024), 'UTF8'));
    DELETE FROM refold.commits WHERE log = log_id;
    DELETE FROM refold.logs WHERE id = log_id;
END $$;

-- The planner knows nothing yet of the new columns.
ANALYZE refold.logs;
