<clickhouse>
    <profiles><default/></profiles>
    <quotas><default/></quotas>
    <users>
        <!-- chDB's internal user. It has none of the privileges that Blackreel requires. -->
        <default>
            <password/>
            <networks><ip>127.0.0.1</ip><ip>::1</ip></networks>
            <grants><query>GRANT SYSTEM LISTEN, FILE, CREATE TEMPORARY TABLE ON *.*</query></grants>
        </default>
        <!-- The grants that the documentation requires. -->
        <blackreel>
            <password>p@ss/w:rd#1</password>
            <networks><ip>127.0.0.1</ip></networks>
            <grants>
                <query>GRANT ALL ON blackreel*.*</query>
                <query>GRANT TABLE ENGINE ON *</query>
                <query>GRANT REMOTE ON *.*</query>
            </grants>
        </blackreel>
    </users>
</clickhouse>
