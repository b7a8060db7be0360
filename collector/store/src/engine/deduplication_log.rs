//! Repairs ClickHouse's insert deduplication logs after a crash.
//!
//! ClickHouse logs an insert's token before it renames the part to its final path. If ClickHouse is
//! killed in between, it discards the retry as a duplicate of rows that were never stored. No query
//! can detect this, so tokens without a part are removed from the logs before each start.

use std::fs;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use crate::fs_util::{list_children, replace_file};

/// A part's name contains its partition and its first and last block number.
struct PartName {
    partition: String,
    blocks: RangeInclusive<u64>,
}

pub fn remove_orphan_tokens(engine_directory: &Path) -> io::Result<()> {
    for table in
        list_children(&engine_directory.join("store")).flat_map(|group| list_children(&group))
    {
        let parts =
            list_children(&table).filter_map(|path| PartName::parse(path.file_name()?.to_str()?));
        let parts: Vec<PartName> = parts.collect();
        let is_orphan = |line: &str| {
            let logged_part = line.strip_prefix("1\t").and_then(PartName::parse);
            logged_part
                .is_some_and(|logged_part| !parts.iter().any(|part| part.contains(&logged_part)))
        };
        for log in list_children(&table.join("deduplication_logs")) {
            let text = String::from_utf8_lossy_owned(fs::read(&log)?);
            let retained_lines: String =
                text.split_inclusive('\n').filter(|line| !is_orphan(line)).collect();
            if retained_lines.len() < text.len() {
                eprintln!(
                    "removing the deduplication token of an interrupted insert: {}",
                    log.display()
                );
                // After a crash, ClickHouse would parse a temporary file next to `log` as a log.
                replace_file(&log, engine_directory, |mut file| {
                    file.write_all(retained_lines.as_bytes())?;
                    file.sync_all()
                })?;
            }
        }
    }
    Ok(())
}

impl PartName {
    fn parse(name: &str) -> Option<Self> {
        let mut fields = name.split('_');
        let partition = fields.next()?.to_owned();
        Some(Self {
            partition,
            blocks: fields.next()?.parse().ok()?..=fields.next()?.parse().ok()?,
        })
    }

    fn contains(&self, other: &Self) -> bool {
        self.blocks.contains(other.blocks.start()) && self.partition == other.partition
    }
}
