//! The parameters that the run, cost and finding reports share.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parameter::{InvalidQueryError, Parameter, deserialize_all, parse_field};
use super::time::{TimeExpression, TimeZoneExpression};
use crate::Tag;
use crate::report::CostFilter;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(feature = "clap", command(next_help_heading = "Filters"))]
pub struct CommonParameters {
    /// Start time: 30m, 24h, 7d, 2027-01, 2027-01-02 or 2027-01-02T15:04
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME"))]
    since: Option<Parameter<TimeExpression>>,
    /// End time, exclusive
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME"))]
    until: Option<Parameter<TimeExpression>>,
    /// Time zone of dates and days, such as Europe/Paris [default: the system time zone]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ZONE"))]
    tz: Option<Parameter<TimeZoneExpression>>,
    /// Maximum number of rows
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    limit: Option<Parameter<u32>>,
    /// Only this app
    #[cfg_attr(feature = "clap", arg(long))]
    app: Option<Parameter<String>>,
    /// Only this model
    #[cfg_attr(feature = "clap", arg(long))]
    model: Option<Parameter<String>>,
    /// Only this tool
    #[cfg_attr(feature = "clap", arg(long))]
    tool: Option<Parameter<String>>,
    /// Only with this tag, as key=value (repeatable)
    #[cfg_attr(feature = "clap", arg(long, value_name = "KEY=VALUE"))]
    #[serde(default, deserialize_with = "deserialize_all")]
    #[schemars(with = "Vec<String>")]
    tag: Vec<Parameter<Tag>>,
}

impl CommonParameters {
    pub fn has_time_zone(&self) -> bool {
        self.tz.as_ref().is_some_and(|zone| !zone.is_empty())
    }

    pub fn set_time_zone(&mut self, zone: String) {
        self.tz = Some(zone.into());
    }

    /// The time zone for parsing dates and for day boundaries. Defaults to the system time zone.
    pub fn parse_time_zone(&self) -> Result<TimeZone, InvalidQueryError> {
        Ok(parse_field!(self.tz)?.map_or_else(TimeZone::system, |zone| zone.0))
    }

    pub(super) fn to_filter(&self) -> Result<CostFilter, InvalidQueryError> {
        let (zone, now) = (self.parse_time_zone()?, Timestamp::now());
        let resolve_time = |time: TimeExpression| time.to_timestamp(&zone, now);
        let tags = self.tag.iter().filter_map(|tag| tag.parse("tag").transpose());
        Ok(CostFilter {
            since: parse_field!(self.since, resolve_time)?,
            until: parse_field!(self.until, resolve_time)?,
            zone,
            limit: parse_field!(self.limit)?,
            app: parse_field!(self.app)?,
            model: parse_field!(self.model)?,
            tool: parse_field!(self.tool)?,
            tags: tags.collect::<Result<_, _>>()?,
            ..CostFilter::default()
        })
    }
}
