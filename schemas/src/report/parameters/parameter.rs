//! One report parameter, and the errors of parsing it.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The text of a parameter whose value is a `T`.
///
/// The text is parsed only when a filter is built, so that a flag and a URL produce the same error,
/// and so that `--server` forwards the text unchanged.
pub struct Parameter<T> {
    text: String,
    value_type: PhantomData<fn() -> T>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidQueryError {
    #[error("invalid {name} `{value}`: {cause}")]
    InvalidValue { name: &'static str, value: String, cause: String },
    #[error("invalid {name} ``: a value is required")]
    MissingValue { name: &'static str },
    #[error("cannot parse the query string: {0}")]
    Deserialize(#[from] serde_html_form::de::Error),
    #[error("cannot format the query string: {0}")]
    Serialize(#[from] serde_html_form::ser::Error),
}

/// Parses an `Option<Parameter<T>>` field, and optionally converts its value with a fallible
/// closure. An error contains the field's name.
macro_rules! parse_field {
    ($parameters:ident.$field:ident) => {
        $parameters.$field.as_ref().map_or(Ok(None), |field| field.parse(stringify!($field)))
    };
    ($parameters:ident.$field:ident, $convert:expr) => {
        $parameters
            .$field
            .as_ref()
            .map_or(Ok(None), |field| field.parse_and_convert(stringify!($field), $convert))
    };
}

/// Like `parse_field`, but an absent value is an error.
macro_rules! parse_required_field {
    ($parameters:ident.$field:ident) => {
        parse_field!($parameters.$field)?
            .ok_or(InvalidQueryError::MissingValue { name: stringify!($field) })
    };
}

pub(super) use parse_field;
pub(super) use parse_required_field;

impl<T: FromStr<Err: Display>> Parameter<T> {
    /// Returns `None` if the text is empty.
    pub(super) fn parse(&self, name: &'static str) -> Result<Option<T>, InvalidQueryError> {
        self.parse_and_convert(name, Ok::<T, Infallible>)
    }

    pub(super) fn parse_and_convert<U, E: Display>(
        &self,
        name: &'static str,
        convert: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Option<U>, InvalidQueryError> {
        if self.text.is_empty() {
            return Ok(None);
        }
        let build_error = |cause: &dyn Display| InvalidQueryError::InvalidValue {
            name,
            value: self.text.clone(),
            cause: cause.to_string(),
        };
        let value = self.text.parse().map_err(|cause| build_error(&cause))?;
        convert(value).map(Some).map_err(|cause| build_error(&cause))
    }
}

impl<T> Parameter<T> {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

impl<T> From<String> for Parameter<T> {
    fn from(text: String) -> Self {
        Self { text, value_type: PhantomData }
    }
}

impl<T> Clone for Parameter<T> {
    fn clone(&self) -> Self {
        self.text.clone().into()
    }
}

impl<T> fmt::Debug for Parameter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl<T> Serialize for Parameter<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// Keeps the last non-empty value.
impl<'de, T> Deserialize<'de> for Parameter<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let last_value =
            deserialize_all(deserializer)?.into_iter().rfind(|parameter| !parameter.is_empty());
        Ok(last_value.unwrap_or_else(|| String::new().into()))
    }
}

impl<T: JsonSchema> JsonSchema for Parameter<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// Deserializes every value of a parameter that may occur once or several times.
pub(super) fn deserialize_all<'de, T, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Parameter<T>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum ParameterValues {
        Single(String),
        Repeated(Vec<String>),
    }
    Ok(match ParameterValues::deserialize(deserializer)? {
        ParameterValues::Single(text) => vec![text.into()],
        ParameterValues::Repeated(texts) => texts.into_iter().map(Parameter::from).collect(),
    })
}
