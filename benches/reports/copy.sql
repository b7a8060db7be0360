-- Copies the recorded runs with earlier timestamps, across 3 apps, 3 models and 50 customers.
-- One run in 20 fails. Bodies are not copied, since no report reads the bodies of the copies.
INSERT INTO exchange_summaries
WITH
    cityHash64(original.run, number) AS random_hash,
    (number + 1) * {spacing:UInt64} + random_hash % {spacing:UInt64} AS offset_millis,
    bitShiftLeft(toUInt128(offset_millis), 80) AS id_offset,
    random_hash % 20 = 0 AND original.id = original.run AS is_failed
SELECT original.* REPLACE (
    toUInt128(original.run - id_offset) AS run,
    toUInt128(original.id - id_offset) AS id,
    toUInt128(original.scope - id_offset) AS scope,
    if(original.parent = 0, 0, toUInt128(original.parent - id_offset)) AS parent,
    original.started_at - toIntervalMillisecond(offset_millis) AS started_at,
    original.version - toInt64(offset_millis * 1000) AS version,
    ['support', 'research', 'coding'][1 + random_hash % 3] AS app,
    ['gpt-4.1', 'claude-sonnet-4-5', 'gemini-2.5-flash'][1 + intDiv(random_hash, 3) % 3] AS model,
    map('customer', concat('customer-', toString(intDiv(random_hash, 9) % 50))) AS tags,
    if(is_failed, 'failed', original.outcome) AS outcome,
    toUInt64(exp(13 + cityHash64(original.id, number) % 300 / 100)) AS duration_micros,
    arrayMap(key -> cityHash64(key, number), original.anchors) AS anchors,
    '' AS context
)
FROM numbers({first:UInt64}, {copies:UInt64}) AS copy CROSS JOIN (
    SELECT * FROM exchange_summaries WHERE app = '' AND run_name = ''
) AS original
SETTINGS prefer_column_name_to_alias = 1, max_block_size = 20000, min_insert_block_size_rows = 100000
