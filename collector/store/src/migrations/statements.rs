//! The database's schema, as a sequence of migrations.
//!
//! Every statement is idempotent, so an interrupted migration is run again from its start. The
//! files of a released migration never change.

use std::sync::LazyLock;

pub const LATEST_VERSION: u32 = 2;

pub struct Migration {
    pub version: u32,
    /// The SQL statements, with comments removed.
    pub statements: Vec<String>,
    /// After the statements, the derived tables are backfilled from the exchange rows.
    pub needs_backfill: bool,
}

pub static MIGRATIONS: LazyLock<[Migration; LATEST_VERSION as usize]> = LazyLock::new(|| {
    [
        Migration { version: 1, statements: expand_first_migration(), needs_backfill: false },
        Migration {
            version: 2,
            statements: split_statements(include_str!("0002.sql")),
            needs_backfill: true,
        },
    ]
});

/// Statements that create or replace each view in its latest form, dependencies first.
pub fn list_view_statements() -> Vec<String> {
    let mut views: Vec<(&str, &str)> = Vec::new();
    for (name, query) in list_statements().filter_map(parse_view) {
        match views.iter_mut().find(|(known_name, _)| *known_name == name) {
            Some(view) => view.1 = query,
            None => views.push((name, query)),
        }
    }
    views.iter().map(|(name, query)| format!("CREATE OR REPLACE VIEW {name} AS {query}")).collect()
}

/// Statements that create `table` in its latest form, provided that it was never renamed.
pub fn list_table_statements(table: &str) -> Vec<&'static str> {
    let defines_table = |statement: &&str| {
        let prefixes = ["CREATE TABLE IF NOT EXISTS ", "ALTER TABLE "];
        let rest = prefixes.into_iter().find_map(|prefix| statement.strip_prefix(prefix));
        rest.and_then(|rest| rest.split_whitespace().next()) == Some(table)
    };
    list_statements().filter(defines_table).collect()
}

fn list_statements() -> impl Iterator<Item = &'static str> {
    MIGRATIONS.iter().flat_map(|migration| &migration.statements).map(String::as_str)
}

fn split_statements(sql: &str) -> Vec<String> {
    let lines = sql.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("--"));
    let sql: String = lines.collect();
    sql.split_terminator(";\n").map(|statement| statement.trim().to_owned()).collect()
}

/// The name and query of the plain view that `statement` defines.
fn parse_view(statement: &str) -> Option<(&str, &str)> {
    let prefixes = ["CREATE VIEW IF NOT EXISTS ", "CREATE OR REPLACE VIEW "];
    prefixes.into_iter().find_map(|prefix| statement.strip_prefix(prefix))?.split_once(" AS\n")
}

/// Expands the placeholders of migration 1, the only migration that has any: `{name}` is an
/// expression in `0001.macros`, or the query of an earlier view.
fn expand_first_migration() -> Vec<String> {
    let macros = include_str!("0001.macros").split("\n\n");
    let macros = macros.filter_map(|definition| definition.split_once('\n'));
    let mut macros: Vec<(String, String)> =
        macros.map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
    let mut statements = split_statements(include_str!("0001.sql"));
    for statement in &mut statements {
        for (name, text) in &macros {
            *statement = statement.replace(name, text);
        }
        let view = parse_view(statement);
        macros.extend(view.map(|(name, query)| (format!("{{{name}}}"), format!("({query})"))));
    }
    statements
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::rows::ExchangeRow;

    use super::*;

    #[test]
    fn statements_end_at_a_semicolon_before_a_newline() {
        let sql = "-- A comment;\nSELECT ';', 1;\n\nSELECT\n    -- Indented;\n    2;\n";
        assert_eq!(split_statements(sql), ["SELECT ';', 1", "SELECT\n    2"]);
        assert_eq!(split_statements("SELECT 1"), ["SELECT 1"]);
        assert!(split_statements("-- Only a comment\n").is_empty());
    }

    #[test]
    fn no_statement_is_empty_or_retains_its_terminator() {
        let is_malformed = |statement: &&str| statement.is_empty() || statement.ends_with(';');
        assert_eq!(list_statements().find(is_malformed), None);
    }

    #[test]
    fn only_a_plain_view_is_parsed() {
        assert_eq!(parse_view("CREATE OR REPLACE VIEW a AS\nSELECT 1"), Some(("a", "SELECT 1")));
        assert_eq!(parse_view("CREATE VIEW IF NOT EXISTS b AS\nSELECT 2"), Some(("b", "SELECT 2")));
        assert_eq!(parse_view("CREATE MATERIALIZED VIEW IF NOT EXISTS c TO d AS\nSELECT 3"), None);
    }

    #[test]
    fn the_exchanges_view_applies_the_unknown_cost_rule() {
        let views = list_view_statements();
        let view =
            views.iter().find(|view| view.starts_with("CREATE OR REPLACE VIEW exchanges AS"));
        let expected = format!("if(cost = 0 AND ({}), NULL,", ExchangeRow::HAS_UNKNOWN_COST_SQL);
        assert!(view.unwrap().contains(&expected), "{view:?}");
    }

    #[test]
    fn a_released_migration_never_changes() {
        let hash = blake3::hash(MIGRATIONS[0].statements.join(";").as_bytes());
        assert_eq!(&hash.to_hex()[..16], "8506ba3929d4679c");
    }

    #[test]
    fn no_statement_has_a_placeholder() {
        assert_eq!(list_statements().find(|statement| statement.contains('{')), None);
    }

    #[test]
    fn each_view_is_listed_once_in_its_latest_form() {
        let statements = list_view_statements();
        let find_index = |name: &str| {
            let prefix = format!("CREATE OR REPLACE VIEW {name} AS");
            let indexes = (0..statements.len()).filter(|&it| statements[it].starts_with(&prefix));
            let [index] = indexes.collect::<Vec<_>>()[..] else {
                panic!("expected exactly one view named {name} in {statements:?}")
            };
            index
        };
        assert!(statements[find_index("signed_bill")].contains("tagged_lines"));
        assert!(find_index("standing_rows") < find_index("exchanges"));
    }

    #[test]
    fn a_table_is_created_with_the_columns_of_later_migrations() {
        let [create, alter] = list_table_statements("spend_rollup")[..] else {
            panic!("expected one CREATE and one ALTER statement for spend_rollup")
        };
        assert!(create.starts_with("CREATE TABLE") && alter.contains("progress"));
    }
}
