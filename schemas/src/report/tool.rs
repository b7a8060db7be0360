//! Per-call costs of one tool.

use crate::item::Definition;
use crate::rows::ResultRow;
use crate::{Id, Usd};

/// A tool's calls and definitions in the latest runs that included it.
#[derive(Clone, Debug, Default)]
pub struct ToolSample {
    pub runs: usize,
    /// Older runs exist that were not sampled.
    pub is_partial: bool,
    /// The sampled calls, most expensive first.
    pub calls: Vec<CallCost>,
    /// The tool's definitions, newest first.
    pub versions: Vec<ToolVersion>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallCost {
    pub run: Id,
    /// The first exchange whose request contained the result.
    pub exchange: Id,
    pub result: ResultRow,
    /// A prefix of the call's arguments.
    pub arguments: String,
    /// The input cost of the result, in that exchange and in every later step.
    pub cost: Usd,
}

/// A tool definition, and the first of the consecutive sampled exchanges that used it.
#[derive(Clone, Debug)]
pub struct ToolVersion {
    pub exchange: Id,
    pub definition: Definition,
}

/// One exchange's input cost for a tool's results, and the results that are new in that exchange.
pub struct ResultInputCost {
    pub run: Id,
    pub exchange: Id,
    pub cost: Usd,
    pub results: Vec<ResultRow>,
}

impl ToolSample {
    /// Estimates the savings from truncating every result to `tokens` tokens.
    pub fn estimate_truncation_savings(&self, tokens: u64) -> Usd {
        let oversized_calls = self.calls.iter().filter(|call| call.result.tokens > tokens);
        let excess_fraction = |call: &CallCost| 1.0 - tokens as f64 / call.result.tokens as f64;
        oversized_calls
            .map(|call| Usd::from_dollars(call.cost.to_dollars() * excess_fraction(call)))
            .sum()
    }
}

impl CallCost {
    /// Apportions each of a run's `input_costs` among the results up to that exchange, by token
    /// count.
    pub fn from_input_costs(input_costs: &[ResultInputCost]) -> Vec<Self> {
        let mut total_tokens = 0;
        let rates = input_costs.iter().map(|input_cost| {
            total_tokens += input_cost.results.iter().map(|result| result.tokens).sum::<u64>();
            input_cost.cost.to_dollars() / total_tokens.max(1) as f64
        });
        let rates: Vec<f64> = rates.collect();
        let (mut calls, mut cumulative_rate) = (Vec::new(), 0.0);
        for (input_cost, rate) in input_costs.iter().zip(rates).rev() {
            cumulative_rate += rate;
            calls.extend(input_cost.results.iter().map(|result| Self {
                run: input_cost.run,
                exchange: input_cost.exchange,
                cost: Usd::from_dollars(cumulative_rate * result.tokens as f64),
                result: result.clone(),
                arguments: String::new(),
            }));
        }
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_charged_for_every_step_that_carries_it() {
        let input_cost = |cost, tokens: &[u64]| ResultInputCost {
            run: Id::NONE,
            exchange: Id::NONE,
            cost: Usd(cost),
            results: tokens
                .iter()
                .map(|&tokens| ResultRow { tokens, ..Default::default() })
                .collect(),
        };
        let calls = CallCost::from_input_costs(&[
            input_cost(1000, &[100]),
            input_cost(4000, &[300]),
            input_cost(400, &[]),
        ]);
        assert_eq!(calls.iter().map(|call| call.cost).collect::<Vec<_>>(), [Usd(3300), Usd(2100)]);
        assert_eq!(
            ToolSample { calls, ..ToolSample::default() }.estimate_truncation_savings(100),
            Usd(2200)
        );
    }
}
