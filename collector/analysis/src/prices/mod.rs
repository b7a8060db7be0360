//! The pricing stage: the prices of tokens and tool calls. User-declared prices take precedence
//! over the price table.

mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use blackreel_protocol::dialect::TokenUsage;
use blackreel_schemas::recording::RecordedUpstream;
use blackreel_schemas::rows::Pricing;
use blackreel_schemas::{Id, Usd};
use genai_prices::{PriceCalculation, PriceRequest, UsageKey};
use serde::Deserialize;

use self::table::PriceTable;
pub use self::table::PriceTableError;

const MILLION: f64 = 1e6;
/// The provider id of the Vercel AI Gateway, which the price table does not include.
const VERCEL: &str = "vercel";
const VERCEL_URL: &str = "https://ai-gateway.vercel.sh";

/// The `[prices]` section of the settings.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PriceSettings {
    /// A newer `genai-prices` data file that replaces the built-in price table.
    pub table: Option<PathBuf>,
    /// Prices by model name. A name that ends in `*` matches as a prefix.
    pub models: BTreeMap<String, ModelPrice>,
    /// Prices per call by tool name. A name that ends in `*` matches as a prefix.
    pub tools: BTreeMap<String, DollarAmount>,
}

/// Dollars per million tokens. Omitted cache rates default to `input`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelPrice {
    pub input: DollarAmount,
    pub output: DollarAmount,
    pub cache_read: Option<DollarAmount>,
    pub cache_write: Option<DollarAmount>,
    pub cache_write_1h: Option<DollarAmount>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct DollarAmount(f64);

#[derive(Debug, thiserror::Error)]
#[error("invalid price {0}: expected between 0 and 1000000 dollars")]
pub struct PriceRangeError(f64);

#[derive(Clone, Debug, Default)]
pub struct Prices {
    table: PriceTable,
    settings: PriceSettings,
}

/// Called before each batch. Returns the new prices if they have changed.
pub type PriceReloader = Box<dyn FnMut() -> Option<Prices> + Send + Sync>;

/// The attributes of one model call that determine its price.
#[derive(Clone, Copy)]
pub(crate) struct PriceQuery<'a> {
    pub exchange: Id,
    pub provider: &'a str,
    /// The model name in the request; `model` is the name in the response.
    pub requested_model: &'a str,
    pub model: &'a str,
    pub tier: &'a str,
    pub usage: &'a TokenUsage,
    pub web_searches: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct PriceQuote {
    pub pricing: Pricing,
    pub rates: TokenRates,
    /// The total cost, excluding `search_cost`.
    pub dollars: f64,
    pub search_cost: Usd,
}

/// Dollars per token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TokenRates {
    pub input: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub cache_write_long: f64,
    pub output: f64,
}

impl TryFrom<f64> for DollarAmount {
    type Error = PriceRangeError;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        (0.0..=MILLION).contains(&dollars).then_some(Self(dollars)).ok_or(PriceRangeError(dollars))
    }
}

impl PriceQuote {
    /// Adds `other`, another model call of the same exchange. `pricing` becomes the less accurate
    /// of `self.pricing` and `other.pricing`.
    pub fn add_quote(&mut self, other: &Self) {
        self.dollars += other.dollars;
        if self.pricing != Pricing::Unpriced
            && matches!(other.pricing, Pricing::Unpriced | Pricing::Approximate)
        {
            self.pricing = other.pricing;
        }
    }
}

impl TokenRates {
    /// Typical rate ratios, used to split a reported cost when the table lacks the model. The
    /// values are negligible compared with any real rate.
    const DEFAULT_RATIOS: Self = Self {
        input: 1e-12,
        cache_read: 0.1e-12,
        cache_write: 1.25e-12,
        cache_write_long: 2e-12,
        output: 4e-12,
    };

    /// Returns the prompt's segments in order, each as a token count and a rate.
    pub fn split_input_by_rate(&self, usage: &TokenUsage) -> [(u64, f64); 4] {
        [
            (usage.cache_read, self.cache_read),
            (usage.cache_write_long, self.cache_write_long),
            (usage.cache_write - usage.cache_write_long, self.cache_write),
            (usage.input - usage.cache_read - usage.cache_write, self.input),
        ]
    }

    pub fn compute_input_cost(&self, usage: &TokenUsage) -> f64 {
        self.split_input_by_rate(usage).iter().map(|&(tokens, rate)| tokens as f64 * rate).sum()
    }
}

impl Prices {
    pub fn load(settings: PriceSettings) -> Result<Self, PriceTableError> {
        let table = settings.table.as_deref().map(PriceTable::from_file).transpose()?;
        Ok(Self { table: table.unwrap_or_default(), settings })
    }

    /// Returns the user-declared price per call of `tool`.
    pub(crate) fn find_tool_price(&self, tool: &str) -> Option<Usd> {
        find_by_name(&self.settings.tools, tool).map(|price| Usd::from_dollars(price.0))
    }

    /// Returns the table's provider id for `upstream`: from its `provider` setting, else its host,
    /// else its name.
    pub(crate) fn resolve_provider(&self, upstream: &RecordedUpstream) -> String {
        let configured_name =
            if upstream.provider.is_empty() { &upstream.name } else { &upstream.provider };
        let url = upstream.provider.is_empty().then_some(&*upstream.url);
        let host_provider = url.and_then(|url| {
            self.table
                .find_provider_id(None, Some(url))
                .or(url.starts_with(VERCEL_URL).then_some(VERCEL))
        });
        host_provider
            .or_else(|| self.table.find_provider_id(Some(configured_name), None))
            .unwrap_or(configured_name)
            .to_owned()
    }

    pub(crate) fn compute_quote(&self, query: PriceQuery<'_>) -> PriceQuote {
        // Bedrock bills by the model id in the path, which is the only way to distinguish regional
        // from global prices. An ARN ends in that id, except for an application inference profile.
        let id = query.requested_model.rsplit('/').next().unwrap_or_default();
        let path_quote = (query.provider == "aws" && id != query.model)
            .then(|| self.compute_model_quote(PriceQuery { model: id, ..query }))
            .filter(|quote| quote.pricing != Pricing::Unpriced);
        match path_quote {
            Some(quote) if find_by_name(&self.settings.models, query.model).is_none() => quote,
            _ => self.compute_model_quote(query),
        }
    }

    fn compute_model_quote(&self, query: PriceQuery<'_>) -> PriceQuote {
        let table_quote = self.compute_table_quote(query).or_else(|| {
            // The Vercel gateway is not in the table, and charges the creator's price for
            // `creator/model`.
            let (creator, model) =
                query.model.split_once('/').filter(|_| query.provider == VERCEL)?;
            Some(PriceQuote {
                pricing: Pricing::Approximate,
                ..self.compute_table_quote(PriceQuery { provider: creator, model, ..query })?
            })
        });
        let search_cost = table_quote.as_ref().map_or(Usd::ZERO, |quote| quote.search_cost);
        let declared_quote = find_by_name(&self.settings.models, query.model).map(|price| {
            let rates = price.to_rates();
            let dollars =
                rates.compute_input_cost(query.usage) + query.usage.output as f64 * rates.output;
            PriceQuote { pricing: Pricing::Declared, rates, dollars, search_cost }
        });
        let unpriced_quote = PriceQuote {
            pricing: Pricing::Unpriced,
            rates: TokenRates::DEFAULT_RATIOS,
            dollars: 0.0,
            search_cost,
        };
        declared_quote.or(table_quote).unwrap_or(unpriced_quote)
    }

    /// The table returns only totals, so each rate is computed by repricing the same input with one
    /// more token type. Long-context tiers depend on the total input, and so are unaffected.
    fn compute_table_quote(&self, query: PriceQuery<'_>) -> Option<PriceQuote> {
        let PriceQuery { provider, usage, tier, .. } = query;
        let table = self.table.find_calculator(provider)?;
        let date = UNIX_EPOCH + Duration::from_micros(query.exchange.to_micros().unsigned_abs());
        let is_standard = matches!(tier, "" | "default" | "standard" | "auto" | "on_demand");
        let calculate_price =
            |counts: &genai_prices::Usage, with_tier: bool| -> Option<PriceCalculation> {
                let mut request = PriceRequest::new(query.model, counts)
                    .with_provider_id(provider)
                    .with_timestamp(date);
                if with_tier && !is_standard {
                    request.price_context =
                        vec![("service_tier", tier), ("speed", tier), ("processing", tier)];
                }
                table.calculate(&request).ok()
            };
        let mut counts = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, usage.input as f64),
            (UsageKey::OUTPUT_TOKENS, usage.output as f64),
        ]);
        let mut total = calculate_price(&counts, true)?;
        let lacks_tier =
            !is_standard && calculate_price(&counts, false)?.total_price == total.total_price;
        let input = total.input_price / usage.input.max(1) as f64;
        let output = total.output_price / usage.output.max(1) as f64;
        // Adds `count` units of `key`, and returns the increase in the total price per unit.
        let mut add_surcharge = |key: UsageKey, count: u64| -> Option<f64> {
            if count == 0 {
                return Some(0.0);
            }
            counts.insert(key, count as f64);
            let previous_total =
                std::mem::replace(&mut total, calculate_price(&counts, true)?).total_price;
            Some((total.total_price - previous_total) / count as f64)
        };
        let cache_read = input + add_surcharge(UsageKey::CACHE_READ_TOKENS, usage.cache_read)?;
        let cache_write = input + add_surcharge(UsageKey::CACHE_WRITE_TOKENS, usage.cache_write)?;
        let cache_write_long =
            cache_write + add_surcharge(UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_long)?;
        add_surcharge(UsageKey::INPUT_AUDIO_TOKENS, usage.input_audio)?;
        add_surcharge(UsageKey::OUTPUT_AUDIO_TOKENS, usage.output_audio)?;
        add_surcharge(UsageKey::OUTPUT_IMAGE_TOKENS, usage.output_image)?;
        add_surcharge(UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning.unwrap_or(0))?;
        let search_cost =
            add_surcharge(UsageKey::WEB_SEARCHES, query.web_searches)? * query.web_searches as f64;

        let lacks_long_writes = usage.cache_write_long > 0 && cache_write_long <= cache_write;
        Some(PriceQuote {
            pricing: if lacks_tier || lacks_long_writes {
                Pricing::Approximate
            } else {
                Pricing::Table
            },
            rates: TokenRates {
                input,
                cache_read: cache_read.max(0.0),
                cache_write,
                cache_write_long,
                output,
            },
            dollars: (total.total_price - search_cost).max(0.0),
            search_cost: Usd::from_dollars(search_cost),
        })
    }
}

impl ModelPrice {
    fn to_rates(&self) -> TokenRates {
        let to_rate = |price: Option<DollarAmount>| price.unwrap_or(self.input).0 / MILLION;
        TokenRates {
            input: to_rate(None),
            cache_read: to_rate(self.cache_read),
            cache_write: to_rate(self.cache_write),
            cache_write_long: to_rate(self.cache_write_1h.or(self.cache_write)),
            output: to_rate(Some(self.output)),
        }
    }
}

/// Removes the date from a snapshot name in a response, such as `gpt-4o-2024-08-06` for `gpt-4o`.
fn strip_date_suffix(model: &str) -> &str {
    let strip_pattern = |pattern: &str| {
        let (name, date) = model.split_at_checked(model.len().checked_sub(pattern.len())?)?;
        let matches_byte = |(actual, expected): (u8, u8)| {
            actual == expected || (expected == b'#' && actual.is_ascii_digit())
        };
        date.bytes().zip(pattern.bytes()).all(matches_byte).then_some(name)
    };
    ["-20##-##-##", "-20######", "@20######"].into_iter().find_map(strip_pattern).unwrap_or(model)
}

/// Returns the entry for `name`, else for `name` without its date, else the longest matching prefix
/// pattern.
fn find_by_name<'a, T>(entries: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    let matches_prefix =
        |pattern: &str| pattern.strip_suffix('*').is_some_and(|prefix| name.starts_with(prefix));
    let find_by_prefix = || {
        entries
            .iter()
            .filter(|(pattern, _)| matches_prefix(pattern))
            .max_by_key(|(pattern, _)| pattern.len())
    };
    entries
        .get(name)
        .or_else(|| entries.get(strip_date_suffix(name)))
        .or_else(|| find_by_prefix().map(|(_, entry)| entry))
}
