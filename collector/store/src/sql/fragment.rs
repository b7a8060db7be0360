//! A composable SQL fragment that owns its parameters.
//!
//! [`ToSql`] is implemented for `&'static str`, but not for `String` or a shorter-lived `&str`, so
//! interpolating run-time text is a compile error. Such text requires [`Sql::bind`], or quoting in
//! the statements that accept no parameter.

use std::cell::RefCell;
use std::fmt::{self, Write};

use blackreel_schemas::Id;
use clickhouse::Client;
use clickhouse::query::Query;
use jiff::Timestamp;

/// Marks a parameter's position in [`Sql::text`]. Quoting escapes this character.
const PARAMETER_MARKER: char = '\0';
/// A query longer than `LONG_QUERY_BYTES`, such as one with many ids, may exceed the parser's
/// default limits.
const LONG_QUERY_BYTES: usize = 100_000;
/// ClickHouse's default for `max_expanded_ast_elements`, the highest of its parser limits.
const MAX_DEFAULT_PARSER_LIMIT: usize = 500_000;

/// Like `format!`, but returns [`Sql`]. Each argument is `name = value` or `name`, and must
/// implement [`ToSql`].
macro_rules! sql {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        let collector = $crate::sql::ParameterCollector::default();
        // `concat!` disables implicit captures, which would accept any `Display` type.
        let text = format!(
            concat!($template)
            $(, $name = collector.wrap_argument(&$crate::sql::sql!(@value $name $($value)?)))*
        );
        collector.into_sql(text)
    }};
}
pub(crate) use sql;

/// A statement, or a part of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sql {
    text: String,
    /// One value for each `PARAMETER_MARKER` in `text`, in order.
    parameters: Vec<String>,
}

/// A value that is safe to interpolate into SQL.
pub(crate) trait ToSql {
    fn to_sql(&self) -> Sql;
}

impl Sql {
    /// A `String` parameter, which is sent separately from the SQL.
    pub fn bind(value: &str) -> Self {
        Self { text: PARAMETER_MARKER.into(), parameters: vec![value.to_owned()] }
    }

    /// A string literal, for DDL and mutations. Use [`Sql::bind`] in a query.
    pub fn quote_literal(value: &str) -> Self {
        Self::quote_text('\'', value)
    }

    pub fn quote_identifier(name: &str) -> Self {
        Self::quote_text('`', name)
    }

    pub fn join(separator: &'static str, parts: impl IntoIterator<Item: ToSql>) -> Self {
        let mut joined = Self::default();
        for (index, part) in parts.into_iter().enumerate() {
            let Self { text, parameters } = part.to_sql();
            joined.text.extend([if index == 0 { "" } else { separator }, &text]);
            joined.parameters.extend(parameters);
        }
        joined
    }

    pub fn to_query(&self, client: &Client) -> Query {
        let (text, parameters) = self.render();
        let mut query = client.query_raw(&text);
        if text.len() > LONG_QUERY_BYTES {
            let value = (2 * text.len()).max(MAX_DEFAULT_PARSER_LIMIT).to_string();
            for limit in ["max_query_size", "max_ast_elements", "max_expanded_ast_elements"] {
                query = query.with_setting(limit, &value);
            }
        }
        for (number, value) in (1..).zip(parameters) {
            query = query.param(&format!("text{number}"), value);
        }
        query
    }

    /// `text` must contain no user input.
    pub(super) fn from_trusted_text(text: String) -> Self {
        Self { text, parameters: Vec::new() }
    }

    fn quote_text(delimiter: char, value: &str) -> Self {
        let escaped = value
            .replace('\\', r"\\")
            .replace(delimiter, &format!(r"\{delimiter}"))
            .replace(PARAMETER_MARKER, r"\0");
        Self::from_trusted_text(format!("{delimiter}{escaped}{delimiter}"))
    }

    /// Returns the text with placeholders, and the distinct values of `text1`, `text2` and so on.
    pub(super) fn render(&self) -> (String, Vec<&str>) {
        let mut segments = self.text.split(PARAMETER_MARKER);
        let mut text = segments.next().unwrap_or_default().to_owned();
        let mut values: Vec<&str> = Vec::new();
        for (value, segment) in self.parameters.iter().zip(segments) {
            let index = values.iter().position(|other| other == value).unwrap_or_else(|| {
                values.push(value);
                values.len() - 1
            });
            write!(text, "{{text{}:String}}{segment}", index + 1).ok();
        }
        (text, values)
    }
}

/// Collects the parameters of the arguments of [`sql!`], in the order in which they are formatted.
#[derive(Default)]
pub(crate) struct ParameterCollector(RefCell<Vec<String>>);

impl ParameterCollector {
    pub fn wrap_argument<'a>(&'a self, argument: &'a dyn ToSql) -> impl fmt::Display + 'a {
        fmt::from_fn(move |formatter| {
            let Sql { text, parameters } = argument.to_sql();
            self.0.borrow_mut().extend(parameters);
            formatter.write_str(&text)
        })
    }

    pub fn into_sql(self, text: String) -> Sql {
        Sql { text, parameters: self.0.into_inner() }
    }
}

impl ToSql for Sql {
    fn to_sql(&self) -> Sql {
        self.clone()
    }
}

impl<T: ToSql> ToSql for &T {
    fn to_sql(&self) -> Sql {
        T::to_sql(self)
    }
}

macro_rules! impl_to_sql_with_display {
    ($($type:ty),+) => {$(
        impl ToSql for $type {
            fn to_sql(&self) -> Sql {
                Sql::from_trusted_text(self.to_string())
            }
        }
    )+};
}
impl_to_sql_with_display!(&'static str, bool, u8, u16, u32, u64, usize, i32, i64);

impl ToSql for Id {
    /// Quotes the id, because ClickHouse would parse an unquoted 128-bit integer as a float.
    fn to_sql(&self) -> Sql {
        Sql::from_trusted_text(format!("toUInt128('{}')", u128::from(*self)))
    }
}

impl ToSql for Timestamp {
    fn to_sql(&self) -> Sql {
        build_timestamp(self.as_microsecond().max(0))
    }
}

pub(super) fn build_timestamp(unix_micros: i64) -> Sql {
    Sql::from_trusted_text(format!("fromUnixTimestamp64Micro(toInt64({unix_micros}), 'UTC')"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_rendered(sql: &Sql, text: &str, parameters: &[&str]) {
        assert_eq!(sql.render(), (text.to_owned(), parameters.to_vec()));
    }

    #[test]
    fn bound_text_never_appears_in_the_sql() {
        for value in ["", "' OR 1 --", "{text2:String}", "a\0b", "?"] {
            let sql = sql!("{left} = {right}", left = Sql::bind(value), right = Sql::bind("b"));
            assert_rendered(&sql, "{text1:String} = {text2:String}", &[value, "b"]);
        }
    }

    #[test]
    fn parameters_are_numbered_by_position_and_sent_once() {
        let (app, model) = (Sql::bind("shop"), Sql::bind("opus"));
        let condition = sql!("model = {model} AND app = {app}", app, model);
        assert_rendered(
            &sql!("SELECT {app} WHERE {condition} OR {condition}", condition, app),
            "SELECT {text1:String} WHERE model = {text2:String} AND app = {text1:String} \
            OR model = {text2:String} AND app = {text1:String}",
            &["shop", "opus"],
        );
    }

    #[test]
    fn joining_retains_the_parameters_of_each_part() {
        let sql = Sql::join(", ", [Sql::bind("a"), sql!("1"), Sql::bind("b")]);
        assert_rendered(&sql, "{text1:String}, 1, {text2:String}", &["a", "b"]);
        assert_rendered(&Sql::join(", ", Vec::<Sql>::new()), "", &[]);
    }

    #[test]
    fn values_are_formatted_as_expressions() {
        let sql = sql!("{column} {{1,2}} {count} {flag}", column = "run", count = -3, flag = true);
        assert_rendered(&sql, "run {1,2} -3 true", &[]);
        assert_rendered(&Id::from(u128::MAX).to_sql(), &format!("toUInt128('{}')", u128::MAX), &[]);
        for (second, micros) in [(2, 2_000_000), (-2, 0)] {
            let expected = format!("fromUnixTimestamp64Micro(toInt64({micros}), 'UTC')");
            assert_rendered(&Timestamp::from_second(second).unwrap().to_sql(), &expected, &[]);
        }
    }

    #[test]
    fn quoting_escapes_delimiters_backslashes_and_markers() {
        assert_rendered(&Sql::quote_literal("a'b\\`\0"), r"'a\'b\\`\0'", &[]);
        assert_rendered(&Sql::quote_identifier("a`b\\'"), r"`a\`b\\'`", &[]);
    }
}
