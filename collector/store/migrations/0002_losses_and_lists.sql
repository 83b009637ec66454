-- Rows that the store had acknowledged and no longer has. Every verdict holds until a second row
-- with the same id names who accepted the loss.
CREATE TABLE IF NOT EXISTS losses
(
    id String,
    table LowCardinality(String),
    rows UInt64 COMMENT '0 if their number is not known.',
    part String COMMENT 'The part that ClickHouse detached, if that is how it showed.',
    restored Bool COMMENT 'A replica had a copy, and put them back.',
    found_at Float64,
    accepted_by String,
    reason String
)
ENGINE = MergeTree
ORDER BY id
SETTINGS $durable;

-- An event without the new fields keeps the digest that it had.
ALTER TABLE $events
    ADD COLUMN IF NOT EXISTS allow Array(String) DEFAULT materialize(['']),
    ADD COLUMN IF NOT EXISTS deny Array(String) DEFAULT materialize(['']),
    ADD COLUMN IF NOT EXISTS parent String,
    ADD COLUMN IF NOT EXISTS attributes Map(String, String),
    ADD COLUMN IF NOT EXISTS tokens Map(String, Nullable(Float64)),
    ADD COLUMN IF NOT EXISTS trace_spans Float64 DEFAULT materialize(nan),
    ADD COLUMN IF NOT EXISTS spans String COMMENT 'For type = spans: part of a trace, with no text.';

ALTER TABLE $events MODIFY COLUMN digest UInt64 MATERIALIZED bitXor(
    cityHash64(
        type, time, request_id, user, org, groups, session, arms, status, difficulty, latency_ms,
        cost, retrieved, context, cited, expected, expected_status, failed_stage, versions,
        trace_id, outcomes, document, ticket_id, key, ifNull(confirmed, false), name, value, rater,
        version, sample, group, allowed, reset, kind
    ),
    multiIf(
        type = 'acl', cityHash64(allow, deny, parent),
        NOT isNaN(trace_spans), cityHash64(attributes, tokens, trace_spans),
        empty(attributes) AND empty(tokens), 0,
        cityHash64(attributes, tokens)
    )
) CODEC(NONE);

ALTER TABLE findings
    ADD COLUMN IF NOT EXISTS occasion UInt16,
    ADD COLUMN IF NOT EXISTS reported_at Float64,
    ADD COLUMN IF NOT EXISTS found_at Float64,
    ADD COLUMN IF NOT EXISTS revoked_at Float64,
    ADD COLUMN IF NOT EXISTS entry String,
    ADD COLUMN IF NOT EXISTS doubt LowCardinality(String) COMMENT 'Why a leak is unconfirmed.',
    ADD COLUMN IF NOT EXISTS attributes Array(Tuple(String, String)),
    MODIFY ORDER BY (rule, request_id, subject, report, occasion);

-- A further row for a token that may send events. It repeats the row that created the token.
ALTER TABLE tokens ADD COLUMN IF NOT EXISTS sealed_key String
    COMMENT 'The key of its feedback tickets, which only the admin token can unseal.';
