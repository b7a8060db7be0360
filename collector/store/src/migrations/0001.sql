-- Ids are time-ordered UInt128, zero for none. Money is nano-dollars.

-- Truth. Append-only, and a row that is stored twice merges into one.

CREATE TABLE IF NOT EXISTS pieces (
    day Date,
    scope UInt128,
    address UInt128 CODEC(NONE),
    bytes String CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY (scope, address)
SETTINGS index_granularity = 256, index_granularity_bytes = 1048576,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS recordings (
    day Date,
    scope UInt128,
    id UInt128,
    envelope String CODEC(ZSTD(1)),
    chunk_ends Array(UInt32) CODEC(Delta, ZSTD(1)),
    chunk_micros Array(UInt64) CODEC(Delta, ZSTD(1)),
    request Array(UInt128) CODEC(ZSTD(1)),
    response UInt128,
    is_response_compressed Bool
) ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY (scope, id)
SETTINGS index_granularity = 512,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS run_events (
    run UInt128,
    id UInt128,
    is_mark Bool,
    failed Bool,
    reason String,
    entry String
) ENGINE = ReplacingMergeTree ORDER BY (run, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS losses (
    noticed_at DateTime64(6, 'UTC'),
    reason LowCardinality(String),
    count UInt64
) ENGINE = ReplacingMergeTree(count) ORDER BY (noticed_at, reason)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- A row here tells collectors to forget what they remember of the store.

CREATE TABLE IF NOT EXISTS deletions (id UInt128) ENGINE = MergeTree ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- The exchanges of a deletion that has not finished.

CREATE TABLE IF NOT EXISTS doomed (id UInt128, run UInt128, scope UInt128)
ENGINE = MergeTree ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Derived. A correction is a cancelling row and a new version, and every sum below is signed.
-- A run's id is its first exchange's, so ids and times are nearly sorted and min-max indexes work.

CREATE TABLE IF NOT EXISTS exchange_rows (
    run UInt128,
    id UInt128,
    sign Int8,
    version Int64,
    scope UInt128,
    started_at DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    kind LowCardinality(String),
    origin LowCardinality(String),
    launch UInt128,
    forked_from UInt128,
    run_name String,
    app LowCardinality(String),
    tags Map(String, String),
    title String,
    parent UInt128,
    link LowCardinality(String),
    retry_of UInt128,
    mends Bool,
    turn UInt32,
    agent String,
    upstream LowCardinality(String),
    provider LowCardinality(String),
    answered_by LowCardinality(String),
    dialect LowCardinality(String),
    method LowCardinality(String),
    path String,
    model LowCardinality(String),
    streamed Bool,
    masked Bool,
    cut Bool,
    status UInt16,
    outcome LowCardinality(String),
    stop_reason LowCardinality(String),
    error String,
    duration_micros UInt64,
    first_token_micros Nullable(UInt64),
    metering LowCardinality(String),
    input_tokens UInt64,
    cache_read_tokens UInt64,
    cache_write_tokens UInt64,
    output_tokens UInt64,
    reasoning_tokens Nullable(UInt64),
    pricing LowCardinality(String),
    cost Int64,
    bill Array(Tuple(
        is_tool Bool,
        key String,
        server String,
        tokens Tuple(definition Int64, arguments Int64, result Int64, carried Int64),
        cost Tuple(definition Int64, arguments Int64, result Int64, carried Int64),
        fees Int64
    )) CODEC(ZSTD(1)),
    calls Array(Tuple(id String, tool String, arguments String, server Bool)) CODEC(ZSTD(1)),
    results Array(Tuple(
        caller UInt128,
        position UInt32,
        tool String,
        outcome String,
        latency_micros UInt64,
        latency_source String,
        bytes UInt64,
        tokens UInt64
    )) CODEC(ZSTD(1)),
    findings Array(Tuple(
        kind String,
        cause String,
        message String,
        evidence String,
        fix String,
        lost Int64,
        lost_micros UInt64
    )) CODEC(ZSTD(1)),
    anchors Array(UInt64),
    context String CODEC(ZSTD(1)),
    INDEX by_id id TYPE minmax,
    INDEX by_time started_at TYPE minmax,
    INDEX by_version version TYPE minmax,
    INDEX by_launch launch TYPE bloom_filter(0.001)
) ENGINE = VersionedCollapsingMergeTree(sign, version)
PARTITION BY toYYYYMM(started_at) ORDER BY (run, id)
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

-- The anchor index. It only suggests exchanges, so a correction need not cancel anything here.

CREATE TABLE IF NOT EXISTS anchors (
    key UInt64 CODEC(Delta, ZSTD(1)),
    id UInt128 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree ORDER BY (key, id)
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_anchors TO anchors AS
SELECT key, id FROM exchange_rows ARRAY JOIN anchors AS key WHERE sign = 1;

-- Search: the distinct words that are new at each exchange. It is kept and removed with the
-- exchange's recording, under the same key.

CREATE TABLE IF NOT EXISTS words (
    day Date,
    scope UInt128,
    id UInt128,
    words String CODEC(ZSTD(1)),
    INDEX by_word words TYPE text(tokenizer = splitByNonAlpha)
) ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY (scope, id)
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

-- The run list.

CREATE TABLE IF NOT EXISTS run_totals (
    run UInt128,
    ended_at SimpleAggregateFunction(max, Int64),
    exchanges SimpleAggregateFunction(sum, Int64),
    cost SimpleAggregateFunction(sum, Int64),
    priced SimpleAggregateFunction(sum, Int64),
    unpriced SimpleAggregateFunction(sum, Int64),
    estimated SimpleAggregateFunction(sum, Int64),
    input_tokens SimpleAggregateFunction(sum, Int64),
    output_tokens SimpleAggregateFunction(sum, Int64),
    tool_calls SimpleAggregateFunction(sum, Int64),
    outstanding_calls SimpleAggregateFunction(sum, Int64),
    failures SimpleAggregateFunction(sum, Int64),
    last_error SimpleAggregateFunction(max, Tuple(UInt128, String)),
    origin SimpleAggregateFunction(max, String),
    launch SimpleAggregateFunction(max, UInt128),
    forked_from SimpleAggregateFunction(max, UInt128),
    name SimpleAggregateFunction(max, String),
    app SimpleAggregateFunction(max, String),
    title SimpleAggregateFunction(max, String),
    models SimpleAggregateFunction(groupUniqArrayArray, Array(String)),
    tools SimpleAggregateFunction(groupUniqArrayArray, Array(String)),
    tags SimpleAggregateFunction(groupUniqArrayArray, Array(String)),
    findings SimpleAggregateFunction(sumMap, Tuple(Array(String), Array(Int64))),
    -- The latest of each: its id, whether it fails the run, and why.
    mark SimpleAggregateFunction(max, Tuple(UInt128, Bool, String)),
    exit SimpleAggregateFunction(max, Tuple(UInt128, Bool, String))
) ENGINE = AggregatingMergeTree ORDER BY run
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_run_totals TO run_totals AS
WITH row.outcome = 'failed' AND row.kind NOT IN ('side', 'tool') AS fails_run
SELECT
    run,
    toUnixTimestamp64Micro(started_at) + toInt64(duration_micros) AS ended_at,
    toInt64(sign) AS exchanges,
    sign * row.cost AS cost,
    toInt64(sign * (pricing NOT IN ('free', 'unpriced'))) AS priced,
    toInt64(sign * (pricing = 'unpriced' OR kind = 'undecoded')) AS unpriced,
    toInt64(sign * (metering = 'estimated' OR pricing = 'approximate')) AS estimated,
    sign * toInt64(row.input_tokens) AS input_tokens,
    sign * toInt64(row.output_tokens) AS output_tokens,
    sign * toInt64(length(calls)) AS tool_calls,
    sign * toInt64(arrayCount(call -> NOT call.server, calls) * (outcome = 'ok')
        - arrayCount(result -> result.caller != id, results)) AS outstanding_calls,
    toInt64(sign * (fails_run - mends)) AS failures,
    if(fails_run, (id, error), (toUInt128(0), '')) AS last_error,
    origin,
    launch,
    forked_from,
    run_name AS name,
    app,
    if(id = run, row.title, '') AS title,
    if(model = '', [], [toString(model)]) AS models,
    arrayDistinct(calls.tool) AS tools,
    arrayMap((key, value) -> concat(key, '=', value), mapKeys(row.tags), mapValues(row.tags)) AS tags,
    (row.findings.kind, arrayWithConstant(length(row.findings), toInt64(sign))) AS findings
FROM exchange_rows AS row WHERE run != 0;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_run_verdicts TO run_totals AS
WITH (toUInt128(0), false, '') AS none
SELECT run, if(is_mark, (id, failed, reason), none) AS mark, if(is_mark, none, (id, failed, reason)) AS exit
FROM run_events WHERE run != 0;

-- Sums by hour, and those of spend and bill also by day in UTC. Each has a view of the same
-- measures, exchange by exchange, which answers what the rollup cannot. Every row is rolled up
-- under the empty tag, and once under each of its own.
-- A latency's bucket is 1% wide, so percentiles survive cancelling.

CREATE VIEW IF NOT EXISTS signed_spend AS
SELECT
    run, launch, turn, agent, origin, started_at, app, model, tags,
    toInt64(sign) AS exchanges,
    toInt64(sign * (outcome = 'failed')) AS failed,
    toInt64(sign * (pricing = 'unpriced')) AS unpriced,
    toInt64(sign * (kind = 'undecoded')) AS undecoded,
    toInt64(sign * (metering = 'estimated' OR pricing = 'approximate')) AS estimated,
    sign * row.cost AS cost,
    sign * row.cost * (metering = 'estimated' OR pricing = 'approximate') AS estimated_cost,
    sign * toInt64(row.input_tokens) AS input_tokens,
    sign * toInt64(row.cache_read_tokens) AS cache_read_tokens,
    sign * toInt64(row.cache_write_tokens) AS cache_write_tokens,
    sign * toInt64(row.output_tokens) AS output_tokens,
    if(kind = 'model', ([toUInt16(round(100 * log1p(duration_micros)))], [toInt64(sign)]), ([], [])) AS latencies
FROM exchange_rows AS row;

CREATE TABLE IF NOT EXISTS spend_rollup (
    is_day Bool,
    tag String,
    started_at DateTime('UTC'),
    app LowCardinality(String),
    model LowCardinality(String),
    exchanges SimpleAggregateFunction(sum, Int64),
    failed SimpleAggregateFunction(sum, Int64),
    unpriced SimpleAggregateFunction(sum, Int64),
    undecoded SimpleAggregateFunction(sum, Int64),
    estimated SimpleAggregateFunction(sum, Int64),
    cost SimpleAggregateFunction(sum, Int64),
    estimated_cost SimpleAggregateFunction(sum, Int64),
    input_tokens SimpleAggregateFunction(sum, Int64),
    cache_read_tokens SimpleAggregateFunction(sum, Int64),
    cache_write_tokens SimpleAggregateFunction(sum, Int64),
    output_tokens SimpleAggregateFunction(sum, Int64),
    latencies SimpleAggregateFunction(sumMap, Tuple(Array(UInt16), Array(Int64)))
) ENGINE = AggregatingMergeTree ORDER BY (is_day, tag, started_at, app, model)
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_spend_rollup TO spend_rollup AS
SELECT
    is_day, tag, if(is_day, toStartOfDay(spend.started_at), toStartOfHour(spend.started_at)) AS started_at,
    spend.* EXCEPT (run, launch, turn, agent, origin, started_at, tags)
FROM {signed_spend} AS spend
ARRAY JOIN arrayPushFront(arrayMap((key, value) -> concat(key, '=', value), mapKeys(tags), mapValues(tags)), '') AS tag
ARRAY JOIN [false, true] AS is_day
WHERE origin IN ('live', 'demo');

CREATE VIEW IF NOT EXISTS signed_bill AS
WITH
    arrayFilter(result -> line.is_tool AND result.tool = line.key, row.results) AS its_results,
    arrayFilter(result -> result.latency_source != 'unknown', its_results) AS timed
SELECT
    run, launch, turn, agent, origin, started_at, app, model, tags,
    line.is_tool AS is_tool,
    line.key AS key,
    line.server AS server,
    sign * toInt64(arrayCount(call -> line.is_tool AND call.tool = line.key, row.calls)) AS calls,
    sign * toInt64(pricing = 'unpriced') AS unpriced,
    sign * toInt64(line.tokens.definition > 0) AS defining_requests,
    sign * toInt64(line.tokens.definition > 0 AND id = run) AS defining_runs,
    sign * line.tokens.definition AS definition_tokens,
    sign * line.tokens.arguments AS arguments_tokens,
    sign * line.tokens.result AS result_tokens,
    sign * line.tokens.carried AS carried_tokens,
    sign * line.cost.definition AS definition_cost,
    sign * line.cost.arguments AS arguments_cost,
    sign * line.cost.result AS result_cost,
    sign * line.cost.carried AS carried_cost,
    sign * line.fees AS fees,
    (definition_cost + arguments_cost + result_cost + carried_cost + fees)
        * (metering = 'estimated' OR pricing = 'approximate') AS estimated_cost,
    sign * toInt64(length(its_results)) AS results,
    sign * toInt64(arrayCount(result -> result.outcome = 'failed', its_results)) AS failed,
    sign * toInt64(arrayCount(result -> result.outcome = 'succeeded', its_results)) AS succeeded,
    sign * toInt64(arraySum(result -> result.bytes, its_results)) AS result_bytes,
    sign * toInt64(arrayCount(result -> result.latency_source = 'gap', timed)) AS gap_latencies,
    sign * toInt64(arrayCount(result -> result.latency_source = 'reported', timed)) AS reported_latencies,
    (
        arrayMap(result -> toUInt16(round(100 * log1p(result.latency_micros))), timed),
        arrayWithConstant(length(timed), toInt64(sign))
    ) AS latencies
FROM exchange_rows AS row ARRAY JOIN bill AS line;

CREATE TABLE IF NOT EXISTS bill_rollup (
    is_day Bool,
    tag String,
    started_at DateTime('UTC'),
    app LowCardinality(String),
    model LowCardinality(String),
    is_tool Bool,
    key LowCardinality(String),
    server LowCardinality(String),
    calls SimpleAggregateFunction(sum, Int64),
    unpriced SimpleAggregateFunction(sum, Int64),
    defining_requests SimpleAggregateFunction(sum, Int64),
    defining_runs SimpleAggregateFunction(sum, Int64),
    definition_tokens SimpleAggregateFunction(sum, Int64),
    arguments_tokens SimpleAggregateFunction(sum, Int64),
    result_tokens SimpleAggregateFunction(sum, Int64),
    carried_tokens SimpleAggregateFunction(sum, Int64),
    definition_cost SimpleAggregateFunction(sum, Int64),
    arguments_cost SimpleAggregateFunction(sum, Int64),
    result_cost SimpleAggregateFunction(sum, Int64),
    carried_cost SimpleAggregateFunction(sum, Int64),
    fees SimpleAggregateFunction(sum, Int64),
    estimated_cost SimpleAggregateFunction(sum, Int64),
    results SimpleAggregateFunction(sum, Int64),
    failed SimpleAggregateFunction(sum, Int64),
    succeeded SimpleAggregateFunction(sum, Int64),
    result_bytes SimpleAggregateFunction(sum, Int64),
    gap_latencies SimpleAggregateFunction(sum, Int64),
    reported_latencies SimpleAggregateFunction(sum, Int64),
    latencies SimpleAggregateFunction(sumMap, Tuple(Array(UInt16), Array(Int64)))
) ENGINE = AggregatingMergeTree ORDER BY (is_day, tag, started_at, app, model, is_tool, key, server)
SETTINGS index_granularity = 1024,
    non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_bill_rollup TO bill_rollup AS
SELECT
    is_day, tag, if(is_day, toStartOfDay(bill.started_at), toStartOfHour(bill.started_at)) AS started_at,
    bill.* EXCEPT (run, launch, turn, agent, origin, started_at, tags)
FROM {signed_bill} AS bill
ARRAY JOIN arrayPushFront(arrayMap((key, value) -> concat(key, '=', value), mapKeys(tags), mapValues(tags)), '') AS tag
ARRAY JOIN [false, true] AS is_day
WHERE origin IN ('live', 'demo');

CREATE VIEW IF NOT EXISTS signed_findings AS
SELECT
    run, launch, turn, agent, origin, started_at, app, model, tags,
    finding.kind AS kind,
    finding.cause AS cause,
    toInt64(sign) AS steps,
    sign * finding.lost AS lost,
    sign * toInt64(finding.lost_micros) AS lost_micros
FROM exchange_rows ARRAY JOIN findings AS finding;

CREATE TABLE IF NOT EXISTS findings_rollup (
    tag String,
    started_at DateTime('UTC'),
    app LowCardinality(String),
    model LowCardinality(String),
    kind LowCardinality(String),
    cause String,
    steps SimpleAggregateFunction(sum, Int64),
    lost SimpleAggregateFunction(sum, Int64),
    lost_micros SimpleAggregateFunction(sum, Int64)
) ENGINE = AggregatingMergeTree ORDER BY (tag, started_at, app, model, kind, cause)
SETTINGS non_replicated_deduplication_window = 1000, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS feed_findings_rollup TO findings_rollup AS
SELECT tag, toStartOfHour(found.started_at) AS started_at, found.* EXCEPT (run, launch, turn, agent, origin, started_at, tags)
FROM {signed_findings} AS found
ARRAY JOIN arrayPushFront(arrayMap((key, value) -> concat(key, '=', value), mapKeys(tags), mapValues(tags)), '') AS tag
WHERE origin IN ('live', 'demo');

-- The views that users query. Their columns are a promise: add to them, and change none.
-- They show ids as the commands do, and money as exact dollars.

CREATE VIEW IF NOT EXISTS standing_rows AS
WITH {id_text} AS text
SELECT *, text(id) AS id_text, text(run) AS run_text, text(parent) AS parent_text, text(launch) AS launch_text
FROM exchange_rows
WHERE sign = 1 AND origin IN ('live', 'demo')
    AND (id, version) GLOBAL NOT IN (SELECT id, version FROM exchange_rows WHERE sign = -1);

CREATE VIEW IF NOT EXISTS exchanges AS
WITH {dollars} AS dollars
SELECT
    id_text AS id, run_text AS run, parent_text AS parent, launch_text AS launch,
    started_at, kind, app, tags, turn, agent, upstream, provider, model,
    status, outcome, error, stop_reason,
    duration_micros / 1000 AS duration_ms,
    first_token_micros / 1000 AS first_token_ms,
    input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
    CAST(metering = 'estimated' OR pricing = 'approximate' AS Bool) AS estimated,
    if(cost = 0 AND (pricing = 'unpriced' OR kind = 'undecoded'), NULL, dollars(cost)) AS cost_usd
FROM standing_rows;

CREATE VIEW IF NOT EXISTS runs AS
WITH {id_text} AS text, {id_time} AS time, {dollars} AS dollars
SELECT
    text(run) AS id,
    text(totals.launch) AS launch,
    time(run) AS started_at,
    (ended_at - toUnixTimestamp64Micro(started_at)) / 1000 AS duration_ms,
    toString(totals.name) AS name,
    toString(totals.app) AS app,
    toString(totals.title) AS title,
    mapFromArrays(
        arrayMap(tag -> splitByChar('=', tag)[1], totals.tags),
        arrayMap(tag -> substring(tag, position(tag, '=') + 1), totals.tags)
    ) AS tags,
    outcome,
    reason,
    toInt64(exchanges) AS exchange_count,
    toInt64(tool_calls) AS tool_call_count,
    arraySort(totals.models) AS models,
    arraySort(totals.tools) AS tools,
    toInt64(totals.input_tokens) AS input_tokens,
    toInt64(totals.output_tokens) AS output_tokens,
    toInt64(unpriced) AS unpriced_exchanges,
    if(cost = 0 AND priced = 0 AND unpriced > 0, NULL, dollars(cost)) AS cost_usd
FROM (SELECT *, {run_outcome} AS outcome, {run_reason} AS reason FROM run_totals FINAL) AS totals
WHERE exchanges > 0 AND origin IN ('live', 'demo');

-- A call's result is in a later exchange. Joining on the time too lets a period narrow both sides.

CREATE VIEW IF NOT EXISTS tool_calls AS
WITH {id_time} AS time
SELECT
    row.call.id AS id, row.id_text AS exchange, row.run_text AS run, row.started_at AS started_at,
    app, tags, model,
    row.call.tool AS tool,
    row.call.arguments AS arguments,
    row.call.server AS server,
    if(answer.caller = 0, 'unanswered', answer.outcome) AS status,
    if(answer.source IN ('', 'unknown'), NULL, answer.micros / 1000) AS latency_ms,
    if(latency_ms IS NULL, NULL, answer.source) AS latency_source,
    if(answer.caller = 0, NULL, answer.tokens) AS result_tokens,
    if(answer.caller = 0, NULL, answer.bytes) AS result_bytes
FROM (
    SELECT id, id_text, run_text, started_at, app, tags, model, call, toUInt32(number - 1) AS position
    FROM standing_rows ARRAY JOIN calls AS call, arrayEnumerate(calls) AS number
) AS row
LEFT ANY JOIN (
    SELECT
        result.caller AS caller, time(caller) AS called_at, result.position AS position,
        result.outcome AS outcome, result.latency_source AS source, result.latency_micros AS micros,
        result.tokens AS tokens, result.bytes AS bytes
    FROM standing_rows ARRAY JOIN results AS result
) AS answer
ON row.started_at = answer.called_at AND row.id = answer.caller AND row.position = answer.position;

CREATE VIEW IF NOT EXISTS tool_costs AS
WITH {dollars} AS dollars, definition_usd + arguments_usd + result_usd + carried_usd + fees_usd AS total
SELECT
    id_text AS exchange, run_text AS run, started_at, app, tags, model,
    line.key AS key,
    if(line.is_tool, 'tool', 'other') AS kind,
    line.server AS mcp_server,
    arrayCount(call -> line.is_tool AND call.tool = line.key, row.calls) AS calls,
    line.tokens.definition AS definition_tokens,
    line.tokens.arguments AS arguments_tokens,
    line.tokens.result AS result_tokens,
    line.tokens.carried AS carried_tokens,
    dollars(line.cost.definition) AS definition_usd,
    dollars(line.cost.arguments) AS arguments_usd,
    dollars(line.cost.result) AS result_usd,
    dollars(line.cost.carried) AS carried_usd,
    dollars(line.fees) AS fees_usd,
    if(total = 0 AND pricing = 'unpriced', NULL, total) AS cost_usd
FROM standing_rows AS row ARRAY JOIN bill AS line;
