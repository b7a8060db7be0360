//! Builds the expression that labels each group of a report.

use blackreel_schemas::report::{CostFilter, GroupBy};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::sql::{Sql, sql};

pub(super) fn build_label_expression(group_by: Option<&GroupBy>, filter: &CostFilter) -> Sql {
    let format_local_time = |format: &'static str| {
        // ClickHouse supports only named time zones.
        let (zone, shift) = match filter.zone.iana_name() {
            Some(name) => (name, sql!("0")),
            None => ("UTC", build_offset_expression(&filter.zone)),
        };
        sql!(
            "formatDateTime(addSeconds(started_at, {shift}), '{format}', {zone})",
            shift,
            format,
            zone = Sql::bind(zone)
        )
    };
    match group_by {
        None => sql!("''"),
        Some(GroupBy::Hour) => format_local_time("%Y-%m-%d %H:00"),
        Some(GroupBy::Day) => format_local_time("%Y-%m-%d"),
        Some(GroupBy::Month) => format_local_time("%Y-%m"),
        Some(GroupBy::Tag(key)) => sql!("tags[{key}]", key = Sql::bind(key)),
        Some(GroupBy::Tool) => sql!("CAST(key AS String)"),
        Some(GroupBy::Server) => sql!("CAST(server AS String)"),
        Some(GroupBy::Model) => sql!("CAST(model AS String)"),
        Some(GroupBy::App) => sql!("CAST(app AS String)"),
        Some(GroupBy::Run) => sql!("CAST(run AS String)"),
        Some(GroupBy::Turn) => sql!("CAST(turn AS String)"),
        Some(GroupBy::Agent) => sql!("CAST(agent AS String)"),
    }
}

/// An SQL expression for the offset of `zone` at `started_at`: the current offset minus each later
/// transition.
fn build_offset_expression(zone: &TimeZone) -> Sql {
    const MAX_TRANSITIONS: usize = 20;
    let (now, offset) = (Timestamp::now(), |time| zone.to_offset(time).seconds());
    let changes = zone.preceding(now).map(|change| change.timestamp());
    let adjustments = changes
        .take_while(|transition_time| *transition_time > Timestamp::UNIX_EPOCH)
        .take(MAX_TRANSITIONS)
        .map(|transition_time| {
            let step =
                offset(transition_time) - offset(transition_time - SignedDuration::from_secs(1));
            sql!(" - if(started_at < {time}, {step}, 0)", step, time = transition_time)
        });
    sql!("{offset}{adjustments}", offset = offset(now), adjustments = Sql::join("", adjustments))
}
