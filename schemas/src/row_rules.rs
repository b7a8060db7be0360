//! Rules on exchange rows that several crates apply.
//!
//! A rule that ClickHouse also evaluates has an SQL constant next to its Rust function. The tests
//! derive the SQL from the function's behaviour, so they fail if only one form changes.

use crate::rows::{ExchangeKind, ExchangeOutcome, ExchangeRow, Pricing};
use crate::{Id, Usd};

impl ExchangeOutcome {
    /// Whether an exchange of `kind` with this outcome fails its run, unless a later exchange
    /// recovers.
    pub fn is_run_failure(self, kind: ExchangeKind) -> bool {
        self == Self::Failed && !matches!(kind, ExchangeKind::Side | ExchangeKind::Tool)
    }
}

impl Usd {
    /// Converts a sum of known costs into the reported cost. It is `None` if the sum is zero and
    /// omits a cost, so that an unknown cost is never reported as free.
    pub fn to_known_cost(self, omits_unknown_cost: bool) -> Option<Self> {
        (!omits_unknown_cost || self != Self::ZERO).then_some(self)
    }
}

impl ExchangeRow {
    /// [`ExchangeOutcome::is_run_failure`] as an SQL condition.
    pub const IS_RUN_FAILURE_SQL: &str = "outcome = 'failed' AND kind NOT IN ('tool', 'side')";

    /// [`Self::has_unknown_cost`] as an SQL condition. The store tests that its views contain it.
    pub const HAS_UNKNOWN_COST_SQL: &str = "pricing = 'unpriced' OR kind = 'undecoded'";

    /// Whether `cost` omits the cost of the tokens.
    pub fn has_unknown_cost(&self) -> bool {
        self.pricing == Pricing::Unpriced || self.kind == ExchangeKind::Undecoded
    }

    /// [`Self::without_content`] as the assignments of an SQL `UPDATE`.
    pub const WITHOUT_CONTENT_SQL: &str = "
        scope = 0,
        title = '',
        path = if(dialect = '', '', path),
        error = if(status >= 400, concat('status ', toString(status)), ''),
        calls = arrayMap(it -> (it.id, it.tool, '', it.server), calls),
        findings = arrayMap(it -> (it.kind, it.cause, '', '', it.fix, it.lost, it.lost_micros), findings)";

    /// Removes all content from the row, for an exchange whose recording is not stored.
    #[must_use]
    pub fn without_content(mut self) -> Self {
        self.scope = Id::NONE;
        self.title.clear();
        if self.dialect.is_empty() {
            self.path.clear();
        }
        self.error = match self.status {
            400.. => format!("status {}", self.status),
            _ => String::new(),
        };
        self.calls.iter_mut().for_each(|call| call.arguments.clear());
        for finding in &mut self.findings {
            finding.message.clear();
            finding.evidence.clear();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::FindingKind;
    use crate::rows::{BillLine, CallRow, FindingRow, ResultRow};

    fn fill_empty_strings(value: &mut Value) {
        match value {
            Value::String(text) if text.is_empty() => text.push_str("text"),
            Value::Array(elements) => elements.iter_mut().for_each(fill_empty_strings),
            Value::Object(fields) => fields.values_mut().for_each(fill_empty_strings),
            _ => {}
        }
    }

    /// Builds a row in which no string or array is empty.
    fn build_populated_row() -> ExchangeRow {
        let finding = FindingRow {
            kind: FindingKind::UnusedTool,
            cause: String::new(),
            message: String::new(),
            evidence: String::new(),
            fix: String::new(),
            lost: Usd(1),
            lost_micros: 1,
        };
        let mut row = json!(ExchangeRow {
            scope: Id::from(1),
            tags: vec![Default::default()],
            bill: vec![BillLine::default()],
            calls: vec![CallRow::default()],
            results: vec![ResultRow::default()],
            findings: vec![finding],
            anchors: vec![1],
            context: vec![1].into(),
            ..ExchangeRow::default()
        });
        fill_empty_strings(&mut row);
        serde_json::from_str(&row.to_string()).unwrap()
    }

    /// Returns the SQL expression that changes `column` from `before` to `after`.
    fn derive_expression(column: &str, before: &Value, after: &Value) -> String {
        match after {
            _ if after == before => column.to_owned(),
            _ if *after == json!(Id::NONE) => "0".to_owned(),
            Value::String(text) => format!("'{text}'"),
            Value::Array(elements) => {
                let fields = elements[0].as_object().unwrap().iter().map(|(field, after)| {
                    derive_expression(&format!("it.{field}"), &before[0][field], after)
                });
                format!("arrayMap(it -> ({}), {column})", fields.collect::<Vec<_>>().join(", "))
            }
            _ => panic!("cannot derive SQL for {column} = {after}"),
        }
    }

    #[test]
    fn content_removal_sql_matches_rust() {
        let row = build_populated_row();
        let remove_content = |row: ExchangeRow| json!(row.without_content());
        let with_status = |status| ExchangeRow { status, ..row.clone() }.without_content();
        let min_status = (0..600).find(|&status| !with_status(status).error.is_empty()).unwrap();
        let error = with_status(min_status).error;
        let error_prefix = error.strip_suffix(&min_status.to_string()).unwrap();
        for status in min_status..600 {
            assert_eq!(with_status(status).error, format!("{error_prefix}{status}"));
        }

        let (before, after) = (json!(row), remove_content(row.clone()));
        let without_dialect = remove_content(ExchangeRow { dialect: String::new(), ..row.clone() });
        let mut assignments = Vec::new();
        for (column, value) in before.as_object().unwrap() {
            let mut expression = derive_expression(column, value, &after[column]);
            if column == "error" {
                let text = format!("concat('{error_prefix}', toString(status))");
                expression = format!("if(status >= {min_status}, {text}, {expression})");
            } else if column != "dialect" && without_dialect[column] != after[column] {
                let alternative = derive_expression(column, value, &without_dialect[column]);
                expression = format!("if(dialect = '', {alternative}, {expression})");
            }
            if expression != *column {
                assignments.push(format!("{column} = {expression}"));
            }
        }
        let actual: Vec<_> = ExchangeRow::WITHOUT_CONTENT_SQL.split(",\n").map(str::trim).collect();
        assert_eq!(actual, assignments);
    }

    #[test]
    fn run_failure_sql_matches_rust() {
        let conditions = ExchangeOutcome::ALL.iter().filter_map(|outcome| {
            let exempt = ExchangeKind::ALL.iter().filter(|&&kind| !outcome.is_run_failure(kind));
            let exempt: Vec<_> = exempt.map(|kind| format!("'{kind}'")).collect();
            (exempt.len() < ExchangeKind::ALL.len())
                .then(|| format!("outcome = '{outcome}' AND kind NOT IN ({})", exempt.join(", ")))
        });
        assert_eq!(conditions.collect::<Vec<_>>(), [ExchangeRow::IS_RUN_FAILURE_SQL]);
    }

    #[test]
    fn unknown_cost_sql_matches_rust() {
        let terms: Vec<_> = ExchangeRow::HAS_UNKNOWN_COST_SQL.split(" OR ").collect();
        for &pricing in Pricing::ALL {
            for &kind in ExchangeKind::ALL {
                let true_terms = [format!("pricing = '{pricing}'"), format!("kind = '{kind}'")];
                let expected = true_terms.iter().any(|term| terms.contains(&term.as_str()));
                let row = ExchangeRow { pricing, kind, ..ExchangeRow::default() };
                assert_eq!(row.has_unknown_cost(), expected, "{true_terms:?}");
            }
        }
    }

    #[test]
    fn only_an_incomplete_zero_cost_is_unknown() {
        assert_eq!(Usd::ZERO.to_known_cost(true), None);
        assert_eq!(Usd::ZERO.to_known_cost(false), Some(Usd::ZERO));
        assert_eq!(Usd(1).to_known_cost(true), Some(Usd(1)));
    }
}
