//! Distinguishes the current date or time from other dates and times in a request.

use std::sync::LazyLock;

use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use regex::bytes::Regex;

use crate::util::byte_regex::compile_regex;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

pub(super) static DATE_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let month = format!("(?:{})[a-z]{{0,6}}", MONTHS.join("|"));
    let forms = [
        r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?",
        r"\d{4}[-/]\d\d?[-/]\d\d?\b",
        r"\d\d?[-/.]\d\d?[-/.]\d{4}\b",
        &format!(r"{month}\.? +\d\d?(?:st|nd|rd|th)?(?:,? \d{{4}})?\b"),
        &format!(r"\d\d?(?:st|nd|rd|th)? (?:of )?{month}(?:,? \d{{4}})?\b"),
        &format!(r"(?:{})(?:[a-z]{{0,3}}day)?\b", WEEKDAYS.join("|")),
        r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b)?",
        r"[12]\d{9}(?:\d{3}|\.\d+)?\b",
    ];
    compile_regex(&format!(r"(?i)\b(?:{})", forms.join("|")))
});

static CURRENT_TIME_LABEL: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)(?:today|\bnow\b|current)[^\n]{0,40}$"));

/// The time and working directory of one side of a comparison.
#[derive(Clone, Debug)]
pub struct RequestContext {
    /// When the app started.
    pub started_at: Timestamp,
    pub sent_at: Timestamp,
    /// The local time zone.
    pub offset: Offset,
    /// The working directory, or empty if it is unknown.
    pub directory: String,
}

impl RequestContext {
    /// The tolerance before `started_at`: an app reads the clock shortly before its first request,
    /// and may round to the minute.
    const MARGIN_BEFORE: SignedDuration = SignedDuration::from_mins(5);
    const MARGIN_AFTER: SignedDuration = SignedDuration::from_mins(1);

    /// Whether `value`, which follows `preceding_text`, is the current date or time in this
    /// context.
    ///
    /// The date differs between time zones, so zones other than UTC and the local one are accepted
    /// only if `preceding_text` labels the value as current.
    pub(super) fn is_current_time(&self, value: &[u8], preceding_text: &[u8]) -> bool {
        let earliest = self.started_at.checked_sub(Self::MARGIN_BEFORE).unwrap_or(self.started_at);
        let latest = self.sent_at.checked_add(Self::MARGIN_AFTER).unwrap_or(self.sent_at);
        let value = String::from_utf8_lossy(value).to_ascii_lowercase();
        if let Some(instant) = parse_timestamp(&value) {
            return (earliest..=latest).contains(&instant);
        }
        let mut offsets = vec![Offset::UTC, self.offset];
        if CURRENT_TIME_LABEL.is_match(&preceding_text[preceding_text.len().saturating_sub(64)..]) {
            offsets.extend(
                (-24..=28).filter_map(|half_hours| Offset::from_seconds(half_hours * 1800).ok()),
            );
        }
        offsets.iter().any(|zone| {
            is_within_time_range(&value, zone.to_datetime(earliest), zone.to_datetime(latest))
        })
    }
}

/// Parses a time with a UTC offset, or a Unix timestamp in seconds or milliseconds.
fn parse_timestamp(value: &str) -> Option<Timestamp> {
    match value.split('.').next()?.parse::<i64>() {
        Ok(millis) if value.len() == 13 && !value.contains('.') => {
            Timestamp::from_millisecond(millis).ok()
        }
        Ok(seconds) if seconds >= 1_000_000_000 => Timestamp::from_second(seconds).ok(),
        _ => value.parse().ok(),
    }
}

fn is_within_time_range(value: &str, earliest: DateTime, latest: DateTime) -> bool {
    let numbers = value.split(|c: char| !c.is_ascii_digit());
    let numbers: Vec<i16> = numbers.filter_map(|number| number.parse().ok()).collect();
    if value.contains(':') {
        let on_day =
            |day: DateTime| Some(day.date().to_datetime(parse_time_of_day(value, &numbers)?));
        let candidates = [value.parse().ok(), on_day(earliest), on_day(latest)];
        return candidates
            .iter()
            .flatten()
            .any(|candidate| (earliest..=latest).contains(candidate));
    }
    [earliest, latest].iter().any(|now| {
        let (year, month, day) = (now.year(), i16::from(now.month()), i16::from(now.day()));
        let has_month_name = value.contains(MONTHS[month as usize - 1]);
        match numbers[..] {
            [] => value.starts_with(WEEKDAYS[now.weekday().to_monday_zero_offset() as usize]),
            [a] => has_month_name && a == day,
            [a, b] => has_month_name && (a, b) == (day, year),
            [a, b, c] => {
                [(year, month, day), (month, day, year), (day, month, year)].contains(&(a, b, c))
            }
            _ => false,
        }
    })
}

/// Parses a time of day, truncated to the minute.
fn parse_time_of_day(value: &str, numbers: &[i16]) -> Option<Time> {
    let hour = i8::try_from(*numbers.first()?).ok()?;
    let hour = match value.strip_suffix('m') {
        Some(rest) => hour % 12 + if rest.ends_with('p') { 12 } else { 0 },
        None => hour,
    };
    Time::new(hour, i8::try_from(*numbers.get(1)?).ok()?, 0, 0).ok()
}
