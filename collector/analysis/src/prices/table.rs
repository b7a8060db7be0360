//! The price table: the file in the `prices.table` setting, or else the built-in table.
//!
//! Loading the entire built-in table takes 17 MB and tens of milliseconds, and an app typically
//! uses one or two providers. So each provider's models are loaded on first use.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use genai_prices::Calculator;
use serde::Deserialize;
use serde_json::value::RawValue;

const TABLE_JSON: &str = include_str!("../../prices/table.json");
const VALID_TABLE_MESSAGE: &str = "the built-in price table should be valid `genai-prices` JSON";

static PROVIDERS: LazyLock<Calculator> = LazyLock::new(|| {
    Calculator::from_json(include_str!("../../prices/providers.json")).expect(VALID_TABLE_MESSAGE)
});
static FULL_TABLE: LazyLock<Calculator> =
    LazyLock::new(|| Calculator::from_json(TABLE_JSON).expect(VALID_TABLE_MESSAGE));
static SECTIONS: LazyLock<Vec<ProviderSection>> = LazyLock::new(|| {
    let sections: Vec<&RawValue> = serde_json::from_str(TABLE_JSON).expect(VALID_TABLE_MESSAGE);
    let parse_section =
        |json| ProviderSection { json, ..serde_json::from_str(json).expect(VALID_TABLE_MESSAGE) };
    sections.into_iter().map(RawValue::get).map(parse_section).collect()
});

#[derive(Clone, Debug, Default)]
pub(super) enum PriceTable {
    #[default]
    BuiltIn,
    Custom(Arc<Calculator>),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot load the price table {}: {cause}", .path.display())]
pub struct PriceTableError {
    path: PathBuf,
    cause: String,
}

/// One provider in the built-in table.
#[derive(Deserialize)]
struct ProviderSection {
    id: String,
    /// Other providers whose models this provider also offers.
    #[serde(default)]
    fallback_model_providers: Vec<String>,
    #[serde(skip)]
    json: &'static str,
    #[serde(skip)]
    calculator: OnceLock<Calculator>,
}

impl PriceTable {
    pub fn from_file(path: &Path) -> Result<Self, PriceTableError> {
        let load_table = || -> Result<_, Box<dyn std::error::Error>> {
            let text = std::fs::read_to_string(path)?;
            let json = text.trim_start_matches('\u{feff}');
            // The library's error omits the position of a JSON syntax error.
            serde_json::from_str::<serde::de::IgnoredAny>(json)?;
            Ok(Self::Custom(Calculator::from_json(json)?.into()))
        };
        load_table()
            .map_err(|error| PriceTableError { path: path.to_owned(), cause: error.to_string() })
    }

    /// Returns the id of the provider that matches `name` or `url`.
    pub fn find_provider_id(&self, name: Option<&str>, url: Option<&str>) -> Option<&str> {
        let providers = match self {
            Self::BuiltIn => &*PROVIDERS,
            Self::Custom(table) => table,
        };
        Some(providers.find_provider(name, url).ok()??.id())
    }

    /// Returns the price calculator for the models of `provider`, if there is one.
    pub fn find_calculator(&self, provider: &str) -> Option<&Calculator> {
        match self {
            Self::Custom(table) => Some(table),
            // The library treats LiteLLM as a gateway to all other providers.
            Self::BuiltIn if provider.eq_ignore_ascii_case("litellm") => Some(&FULL_TABLE),
            Self::BuiltIn => {
                let id = self.find_provider_id(Some(provider), None)?;
                SECTIONS
                    .iter()
                    .find(|section| section.id == id)
                    .map(ProviderSection::get_or_load_calculator)
            }
        }
    }
}

impl ProviderSection {
    fn get_or_load_calculator(&self) -> &Calculator {
        self.calculator.get_or_init(|| {
            let fallback_sections = SECTIONS
                .iter()
                .filter(|section| self.fallback_model_providers.contains(&section.id));
            let sections: Vec<_> =
                [self].into_iter().chain(fallback_sections).map(|section| section.json).collect();
            Calculator::from_json(format!("[{}]", sections.join(","))).expect(VALID_TABLE_MESSAGE)
        })
    }
}

#[cfg(test)]
mod tests {
    use genai_prices::{PriceRequest, Usage, UsageKey};
    use serde_json::Value;

    use super::*;

    #[test]
    fn section_prices_equal_full_table_prices() {
        let usage = Usage::from([(UsageKey::INPUT_TOKENS, 1e3), (UsageKey::OUTPUT_TOKENS, 1e2)]);
        let other_models = ["gpt-5.4", "claude-sonnet-5", "anthropic/claude-sonnet-5"];
        let providers: Vec<Value> = serde_json::from_str(TABLE_JSON).unwrap();
        let names = providers.iter().map(|provider| provider["id"].as_str().unwrap());
        for (index, name) in names.chain(["litellm", "gemini", "bedrock", "local"]).enumerate() {
            let provider_models =
                providers.get(index).into_iter().flat_map(|entry| entry["models"].as_array());
            for model in provider_models
                .flatten()
                .map(|model| model["id"].as_str().unwrap())
                .chain(other_models)
            {
                let request = PriceRequest::new(model, &usage)
                    .with_provider_id(name)
                    .with_timestamp(std::time::UNIX_EPOCH);
                let calculate_price =
                    |table: &Calculator| Some(table.calculate(&request).ok()?.total_price);
                let section_price =
                    PriceTable::BuiltIn.find_calculator(name).and_then(calculate_price);
                assert_eq!(section_price, calculate_price(&FULL_TABLE), "{name} {model}");
            }
        }
    }
}
