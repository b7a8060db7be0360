//! Extracts a parameter struct from the query string, and describes its fields in OpenAPI.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use blackreel_schemas::report::parameters::parse_query_string;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::DashboardError;

pub(super) struct ApiQuery<P>(pub P);

/// An extractor that lists the query parameters it reads, as OpenAPI parameter objects.
pub(super) trait DescribeQuery {
    fn describe_parameters() -> Vec<Value> {
        Vec::new()
    }
}

impl DescribeQuery for () {}
impl DescribeQuery for Path<String> {}

impl<P: JsonSchema> DescribeQuery for ApiQuery<P> {
    fn describe_parameters() -> Vec<Value> {
        describe_properties(&P::json_schema(&mut SchemaGenerator::default()))
    }
}

impl<P: DeserializeOwned, S: Sync> FromRequestParts<S> for ApiQuery<P> {
    type Rejection = DashboardError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, DashboardError> {
        Ok(Self(parse_query_string(parts.uri.query().unwrap_or_default())?))
    }
}

fn describe_properties(struct_schema: &Schema) -> Vec<Value> {
    let struct_schema = struct_schema.as_value();
    let required_names = struct_schema["required"].as_array();
    let describe_property = |(name, schema): (&String, &Value)| {
        let mut schema = schema.clone();
        let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
        remove_null_variant(&mut schema);
        let is_required = required_names.is_some_and(|names| names.iter().any(|it| it == name));
        json!({"name": name, "in": "query", "description": description, "required": is_required, "schema": schema})
    };
    struct_schema["properties"].as_object().into_iter().flatten().map(describe_property).collect()
}

/// Removes `null` from `schema`: an optional query parameter can be absent, but never null.
fn remove_null_variant(schema: &mut Value) {
    if let Some(Value::Array(variants)) = schema.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(value_type) = types.iter().find(|name| *name != "null")
    {
        schema["type"] = value_type.clone();
    }
}

#[cfg(test)]
mod tests {
    use blackreel_schemas::report::parameters::SearchParameters;

    use super::*;

    #[test]
    fn every_field_is_described_with_its_type() {
        let parameters = ApiQuery::<SearchParameters>::describe_parameters();
        let find_parameter = |name: &str| parameters.iter().find(|it| it["name"] == name).unwrap();
        assert_eq!(parameters.len(), 14);
        for parameter in &parameters {
            assert!(parameter["description"].is_string(), "{parameter}");
            assert!(parameter["schema"]["type"].is_string(), "{parameter}");
            assert_eq!(parameter["required"], parameter["name"] == "q", "{parameter}");
        }
        assert_eq!(find_parameter("limit")["schema"]["type"], "integer");
        assert_eq!(find_parameter("tag")["schema"]["type"], "array");
        assert_eq!(find_parameter("outcome")["schema"]["enum"], json!(["ok", "failed", "open"]));
    }
}
