//! A tool's description and JSON schema. The schema is compiled on first use, and cached with the
//! summary of the tool's definition.

use std::fmt;
use std::sync::OnceLock;

use blackreel_protocol::json::parse;
use blackreel_schemas::item::Definition;
use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::{Value, json};

const MAX_REPORTED_ERRORS: usize = 5;

pub(crate) struct ToolSchema {
    pub description: Box<str>,
    /// `None` for a tool that takes free text, or whose schema is built into the provider.
    schema: Option<Box<str>>,
    /// Compiled on the tool's first call. If compilation fails, validation is skipped.
    compiled_schema: OnceLock<Option<(Schemas, SchemaIndex)>>,
}

impl ToolSchema {
    /// `schema` is the schema of `tool`, serialized as JSON.
    pub(super) fn new(tool: &Definition, schema: String) -> Self {
        let has_schema = !tool.built_in && tool.schema.is_object();
        Self {
            description: tool.description.as_str().into(),
            schema: has_schema.then(|| schema.into()),
            compiled_schema: OnceLock::new(),
        }
    }

    pub(super) fn estimate_heap_bytes(&self) -> usize {
        size_of::<Self>() + self.description.len() + self.schema.as_deref().map_or(0, str::len)
    }

    /// Returns the validation errors of `arguments`, or `None` if there are none.
    pub fn validate_arguments(&self, arguments: &str) -> Option<Vec<String>> {
        let schema = self.schema.as_deref()?;
        // Some models send an empty string or `null` to a tool without parameters.
        let arguments = if matches!(arguments.trim(), "" | "null") { "{}" } else { arguments };
        let Some(arguments) = parse::<Value>(arguments.as_bytes()) else {
            return Some(vec!["the arguments are not JSON".to_owned()]);
        };
        let (schemas, index) =
            self.compiled_schema.get_or_init(|| compile_schema(schema)).as_ref()?;
        let errors = schemas.validate(&arguments, *index).err()?.to_string();
        let lines = errors.lines().skip(1).take(MAX_REPORTED_ERRORS);
        let lines =
            lines.map(|line| line.trim_start_matches([' ', '-']).replacen("at '': ", "", 1));
        Some(lines.collect())
    }
}

impl fmt::Debug for ToolSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolSchema").field("schema", &self.schema).finish_non_exhaustive()
    }
}

fn compile_schema(schema: &str) -> Option<(Schemas, SchemaIndex)> {
    const SCHEMA_URL: &str = "tool:/schema";
    let mut schema = parse(schema.as_bytes())?;
    normalize_open_api_schema(&mut schema);
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The default loader would resolve a `$ref` to a local file. An empty `SchemeUrlLoader`
    // supports no URL scheme.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.add_resource(SCHEMA_URL, schema).ok()?;
    let index = compiler.compile(SCHEMA_URL, &mut schemas).ok()?;
    Some((schemas, index))
}

/// Converts Gemini's OpenAPI-style `schema`, with uppercase type names and `nullable`, to JSON
/// Schema.
fn normalize_open_api_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::String(name)) = keywords.get_mut("type") {
        name.make_ascii_lowercase();
    }
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(schema_map)) => {
                schema_map.values_mut().for_each(normalize_open_api_schema);
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(schema_list)) => {
                schema_list.iter_mut().for_each(normalize_open_api_schema);
            }
            ("items" | "additionalProperties", subschema) => normalize_open_api_schema(subschema),
            _ => {}
        }
    }
    if keywords.get("nullable") == Some(&Value::Bool(true)) {
        *schema = json!({"if": {"type": "null"}, "else": schema.take()});
    }
}
