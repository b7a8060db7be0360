//! The value types of the `since`, `until` and `tz` parameters.

use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use schemars::JsonSchema;

/// A time that may depend on a time zone and on the current time.
#[derive(JsonSchema)]
#[schemars(with = "String")]
pub enum TimeExpression {
    Absolute(Timestamp),
    Local(DateTime),
    BeforeNow(Span),
}

#[derive(Debug, thiserror::Error)]
#[error("expected a relative time (30m, 24h, 7d), a month, a date or a time (2027-01-02T15:04)")]
pub struct InvalidTime;

/// An IANA name, or the POSIX rule of a time zone that has no name.
#[derive(JsonSchema)]
#[schemars(with = "String")]
pub struct TimeZoneExpression(pub TimeZone);

#[derive(Debug, thiserror::Error)]
#[error("expected a time zone such as Europe/Paris")]
pub struct InvalidTimeZone;

impl TimeExpression {
    pub fn to_timestamp(&self, zone: &TimeZone, now: Timestamp) -> Result<Timestamp, InvalidTime> {
        let timestamp = match *self {
            Self::Absolute(timestamp) => Ok(timestamp),
            Self::Local(time) => zone.to_timestamp(time),
            Self::BeforeNow(span) => {
                now.to_zoned_datetime(zone.clone()).checked_sub(span).map(|time| time.timestamp())
            }
        };
        timestamp.or(Err(InvalidTime))
    }
}

impl FromStr for TimeExpression {
    type Err = InvalidTime;

    fn from_str(text: &str) -> Result<Self, InvalidTime> {
        text.parse()
            .map(Self::Absolute)
            .or_else(|_| text.parse().map(Self::Local))
            .or_else(|_| format!("{text}-01").parse().map(|month: Date| Self::Local(month.into())))
            .or_else(|_| text.parse().map(|span: Span| Self::BeforeNow(span.abs())))
            .or(Err(InvalidTime))
    }
}

impl FromStr for TimeZoneExpression {
    type Err = InvalidTimeZone;

    fn from_str(text: &str) -> Result<Self, InvalidTimeZone> {
        TimeZone::get(text).or_else(|_| TimeZone::posix(text)).map(Self).or(Err(InvalidTimeZone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_parsed_in_requested_time_zone() {
        let (zone, now) =
            (TimeZone::get("Asia/Kolkata").unwrap(), "2027-01-10T12:00Z".parse().unwrap());
        let parse_timestamp =
            |text: &str| text.parse::<TimeExpression>().ok()?.to_timestamp(&zone, now).ok();
        for (text, expected) in [
            ("7d", "2027-01-03T12:00Z"),
            ("90m", "2027-01-10T10:30Z"),
            ("2027-01", "2026-12-31T18:30Z"),
            ("2027-01-02", "2027-01-01T18:30Z"),
            ("2027-01-02 06:00", "2027-01-02T00:30Z"),
            ("2027-01-02T06:00:00+01:00", "2027-01-02T05:00Z"),
        ] {
            assert_eq!(parse_timestamp(text), expected.parse().ok(), "{text}");
        }
        assert_eq!(parse_timestamp("01/02/2027"), None);
    }
}
