//! This machine's time zone, in a form that another machine can parse.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;

/// Formats the system time zone as an IANA name, or as a POSIX `TZ` rule if it has no name.
pub fn format_system_zone() -> anyhow::Result<String> {
    let zone = TimeZone::system();
    if zone.is_unknown() {
        return Ok("UTC".to_owned());
    }
    let text = DateTimePrinter::new().time_zone_to_string(&zone).ok().or_else(read_tzif_rule);
    text.context("this machine's time zone has no name to send to --server; specify --tz")
}

/// A TZif file that was copied, as in a container, has no name. Its last line is its current rule.
fn read_tzif_rule() -> Option<String> {
    let path = env::var("TZ")
        .map_or_else(|_| "/etc/localtime".into(), |tz| PathBuf::from(tz.trim_start_matches(':')));
    let bytes = fs::read(path).ok()?;
    let rule = String::from_utf8_lossy(&bytes).lines().next_back()?.to_owned();
    TimeZone::posix(&rule).is_ok().then_some(rule)
}
