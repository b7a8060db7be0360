use super::*;
use crate::report::{GroupBy, RunOutcome};
use crate::{Tag, Usd};

fn parse_run_parameters(query: &str) -> RunParameters {
    parse_query_string(query).unwrap()
}

#[test]
fn last_non_empty_value_is_used_and_unknown_parameters_are_ignored() {
    let query = "app=a&app=7&app=&limit=x&limit=5&model=&since=&outcome=ok&outcome=failed\
        &min_cost=%241.5&launch=&sort=a&sort=b";
    let filter = parse_run_parameters(query).to_filter().unwrap();
    assert_eq!((filter.app.as_deref(), filter.limit), (Some("7"), Some(5)));
    assert_eq!((filter.model, filter.since, filter.launch), (None, None, None));
    assert_eq!(filter.outcome, Some(RunOutcome::Failed));
    assert_eq!(filter.min_cost, Some(Usd::from_dollars(1.5)));
}

#[test]
fn tags_accumulate() {
    for (query, expected) in [
        ("", &[][..]),
        ("tag=", &[]),
        ("tag=a=1", &["a=1"]),
        ("tag=a=1&app=x&tag=&tag=b%3D", &["a=1", "b="]),
    ] {
        let tags = parse_run_parameters(query).to_filter().unwrap().tags;
        assert_eq!(tags.iter().map(Tag::to_string).collect::<Vec<_>>(), expected, "{query}");
    }
}

#[test]
fn error_names_parameter_and_value() {
    for (query, expected) in [
        ("since=whenever", "invalid since `whenever`: expected a relative time"),
        ("until=19000y", "invalid until `19000y`: expected a relative time"),
        ("tz=Nowhere", "invalid tz `Nowhere`: expected a time zone"),
        ("limit=-1", "invalid limit `-1`: "),
        ("tag=key", "invalid tag `key`: expected key=value"),
        ("min_cost=free", "invalid min_cost `free`: "),
    ] {
        let message = parse_run_parameters(query).to_filter().unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
    for query in ["a=last", "a=last&b="] {
        let error = parse_query_string::<DiffParameters>(query).unwrap().parse_selectors();
        assert_eq!(error.unwrap_err().to_string(), "invalid b ``: a value is required");
    }
}

#[test]
fn query_string_round_trips() {
    let query =
        "by=tag%3Ateam&agent=%28main%29&run=last&mcp_server=a+b&since=7d&tag=a%3D1&tag=b%3D2";
    let parameters: CostParameters = parse_query_string(query).unwrap();
    assert_eq!(format_query_string(&parameters).unwrap(), query);
    assert_eq!(parameters.parse_group().unwrap(), GroupBy::Tag("team".to_owned()));
    let filter = parameters.totals.to_filter().unwrap();
    assert_eq!((filter.agent.as_deref(), filter.server.as_deref()), (Some(""), Some("a b")));
    assert_eq!(format_query_string(&CostParameters::default()).unwrap(), "");
}
