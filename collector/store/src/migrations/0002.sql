-- Runs first, so that inserts from a format-1 sidecar fail. It retries on an unknown table, and
-- retains its recordings in its spool until it is upgraded.

RENAME TABLE IF EXISTS exchange_rows TO exchange_summaries;

-- An unfinished retention mutation would fail indefinitely after the rename. Retention reissues it.

KILL MUTATION WHERE database = currentDatabase() AND NOT is_done AND position(command, 'exchange_rows') > 0;

-- The collector aggregates rollups, so drop the materialized views. SYNC waits for running inserts.

DROP VIEW IF EXISTS feed_anchors SYNC;

DROP VIEW IF EXISTS feed_run_totals SYNC;

DROP VIEW IF EXISTS feed_run_verdicts SYNC;

DROP VIEW IF EXISTS feed_spend_rollup SYNC;

DROP VIEW IF EXISTS feed_bill_rollup SYNC;

DROP VIEW IF EXISTS feed_findings_rollup SYNC;

-- Key-value metadata of the store. The row with the latest `updated_at` has the current value.

CREATE TABLE IF NOT EXISTS store_state (
    key String,
    value String,
    updated_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(updated_at) ORDER BY key
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- A rollup has one progress row per writer, which records which of its batches are included.
-- The column is zero in every other row.

ALTER TABLE spend_rollup ADD COLUMN IF NOT EXISTS progress SimpleAggregateFunction(max, UInt128);

ALTER TABLE bill_rollup ADD COLUMN IF NOT EXISTS progress SimpleAggregateFunction(max, UInt128);

ALTER TABLE findings_rollup ADD COLUMN IF NOT EXISTS progress SimpleAggregateFunction(max, UInt128);

ALTER TABLE run_totals ADD COLUMN IF NOT EXISTS progress SimpleAggregateFunction(max, UInt128);

ALTER TABLE recordings ADD COLUMN IF NOT EXISTS request_depth UInt8;

-- The index finds the exchanges whose bill lines are not aggregated by tag in `bill_rollup`.

ALTER TABLE exchange_summaries
    ADD COLUMN IF NOT EXISTS writer UInt64,
    ADD INDEX IF NOT EXISTS by_tagged_lines length(bill) * length(tags) TYPE minmax;

ALTER TABLE exchange_summaries MATERIALIZE INDEX by_tagged_lines;

-- ClickHouse reports a corrupt block only after a search that is quadratic in its size.

ALTER TABLE exchange_summaries MODIFY SETTING max_compress_block_size = 131072;

ALTER TABLE recordings MODIFY SETTING max_compress_block_size = 131072;

-- In format 1, evidence could quote another run, or an exchange whose body expires on another day.

ALTER TABLE exchange_summaries UPDATE findings = arrayMap(
    it -> (
        it.kind, it.cause, it.message,
        multiIf(
            it.kind = 'cache_miss' AND match(it.message, ' changed| moved[.]$| was taken out[.]$'),
            arrayStringConcat(arrayFilter(line -> startsWith(line, '+ '), splitByChar('\n', it.evidence)), '\n'),
            it.kind = 'oversized_result' AND (link = 'named' OR dialect IN ('openai-responses', 'vercel')),
            '',
            it.evidence
        ),
        it.fix, it.lost, it.lost_micros
    ),
    findings
)
WHERE hasAny(findings.kind, ['cache_miss', 'oversized_result']) AND (
    arrayExists(it -> position(it.message, 'since the run before') > 0, findings)
    OR (run, toDate(started_at)) IN (
        SELECT run, toDate(started_at) FROM exchange_summaries
        WHERE kind = 'model' AND parent != 0
            AND run IN (SELECT run FROM exchange_summaries WHERE hasAny(findings.kind, ['cache_miss', 'oversized_result']))
            AND cityHash64(run, toDate(started_at), parent) NOT IN (
                SELECT cityHash64(run, toDate(started_at), id) FROM exchange_summaries
                WHERE scope != 0 AND run IN (SELECT run FROM exchange_summaries WHERE hasAny(findings.kind, ['oversized_result', 'cache_miss']))
            )
    )
);

-- Some runs are retained after the rollup rows of their days expire. Those days remain expired.

INSERT INTO store_state (key, value)
SELECT 'first_retained_day', toString(min(day)) FROM (
    SELECT intDiv(toUInt32(started_at), 86400) AS day FROM spend_rollup WHERE progress = 0
    UNION ALL SELECT intDiv(toUInt32(started_at), 86400) FROM bill_rollup WHERE progress = 0
    UNION ALL SELECT intDiv(toUInt32(started_at), 86400) FROM findings_rollup WHERE progress = 0
)
HAVING min(day) > (
    SELECT minOrNull(intDiv(toUInt32(started_at), 86400)) FROM exchange_summaries
    WHERE origin IN ('live', 'demo')
);

CREATE OR REPLACE VIEW signed_spend AS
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
FROM exchange_summaries AS row;

-- ARRAY JOIN copies each column that is used after it once for each line. So these views use only
-- the names of calls, and small blocks.

CREATE OR REPLACE VIEW signed_bill AS
WITH
    arrayFilter(result -> line.is_tool AND result.tool = line.key, row.results) AS its_results,
    arrayFilter(result -> result.latency_source != 'unknown', its_results) AS timed
SELECT
    run, launch, turn, agent, origin, started_at, app, model, tags,
    length(row.bill) * length(row.tags) AS tagged_lines,
    line.is_tool AS is_tool,
    line.key AS key,
    line.server AS server,
    sign * toInt64(line.is_tool * countEqual(row.calls.tool, line.key)) AS calls,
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
FROM exchange_summaries AS row ARRAY JOIN bill AS line
SETTINGS max_block_size = 8192;

CREATE OR REPLACE VIEW signed_findings AS
SELECT
    run, launch, turn, agent, origin, started_at, app, model, tags,
    finding.kind AS kind,
    finding.cause AS cause,
    toInt64(sign) AS steps,
    sign * finding.lost AS lost,
    sign * toInt64(finding.lost_micros) AS lost_micros
FROM exchange_summaries ARRAY JOIN findings AS finding;

CREATE OR REPLACE VIEW standing_rows AS
WITH (bits -> if(bits = 0, '', translate(
    right(base32Encode(concat(unhex('00000000'), reverse(reinterpretAsFixedString(bits)))), 26),
    'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567', '0123456789abcdefghjkmnpqrstvwxyz'))) AS text
SELECT *, calls.tool AS called_tools,
    text(id) AS id_text, text(run) AS run_text, text(parent) AS parent_text, text(launch) AS launch_text
FROM exchange_summaries
WHERE sign = 1 AND origin IN ('live', 'demo')
    AND (id, version) GLOBAL NOT IN (SELECT id, version FROM exchange_summaries WHERE sign = -1);

CREATE OR REPLACE VIEW tool_costs AS
WITH
    (nanos -> reinterpret(toInt64(nanos), 'Decimal64(9)')) AS dollars,
    definition_usd + arguments_usd + result_usd + carried_usd + fees_usd AS total
SELECT
    id_text AS exchange, run_text AS run, started_at, app, tags, model,
    line.key AS key,
    if(line.is_tool, 'tool', 'other') AS kind,
    line.server AS mcp_server,
    toUInt32(line.is_tool * countEqual(called_tools, line.key)) AS calls,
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
FROM standing_rows AS row ARRAY JOIN bill AS line
SETTINGS max_block_size = 8192;
