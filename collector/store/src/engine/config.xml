<!-- Blackreel writes this file each time that it starts the engine. -->
<clickhouse>
    <listen_host>127.0.0.1</listen_host>
    <http_port>{port}</http_port>
    <keep_alive_timeout>30</keep_alive_timeout>

    <!-- The only handler, so a request without the key header returns 404. -->
    <http_handlers>
        <rule>
            <headers><{header}>{key}</{header}></headers>
            <handler><type>dynamic_query_handler</type></handler>
        </rule>
    </http_handlers>

    <!-- Lower than the defaults, which assume a dedicated server. -->
    <max_server_memory_usage>4294967296</max_server_memory_usage>
    <mark_cache_size>134217728</mark_cache_size>
    <index_mark_cache_size>67108864</index_mark_cache_size>
    <uncompressed_cache_size>0</uncompressed_cache_size>
    <max_thread_pool_free_size>8</max_thread_pool_free_size>
    <background_pool_size>2</background_pool_size>
    <background_merges_mutations_concurrency_ratio>4</background_merges_mutations_concurrency_ratio>
    <background_schedule_pool_size>4</background_schedule_pool_size>
    <background_common_pool_size>2</background_common_pool_size>
    <background_fetches_pool_size>1</background_fetches_pool_size>
    <background_move_pool_size>1</background_move_pool_size>

    <merge_tree>
        <!-- This ClickHouse deletes source parts right after a merge, so fsync the result. -->
        <min_rows_to_fsync_after_merge>1</min_rows_to_fsync_after_merge>

        <!-- The engine fails to start if the corrupt parts of a table exceed these limits. -->
        <max_suspicious_broken_parts>1000000</max_suspicious_broken_parts>
        <max_suspicious_broken_parts_bytes>1125899906842624</max_suspicious_broken_parts_bytes>

        <!-- Inserts are small and frequent. More parts per merge reduces write amplification. -->
        <merge_selector_base>12</merge_selector_base>

        <!-- ClickHouse rejects thresholds that exceed the size of the background pool. -->
        <number_of_free_entries_in_pool_to_execute_mutation>2</number_of_free_entries_in_pool_to_execute_mutation>
        <number_of_free_entries_in_pool_to_execute_optimize_entire_partition>2</number_of_free_entries_in_pool_to_execute_optimize_entire_partition>
        <number_of_free_entries_in_pool_to_lower_max_size_of_merge>2</number_of_free_entries_in_pool_to_lower_max_size_of_merge>
    </merge_tree>
</clickhouse>
