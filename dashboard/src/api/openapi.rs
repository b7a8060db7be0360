//! Builds the API's router and its OpenAPI description together, so that both have the same routes
//! and each route's parameters and response schema are derived from its handler's signature.

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::query::DescribeQuery;
use crate::Dashboard;
use crate::error::ApiResult;

pub(super) struct ApiBuilder {
    router: Router<Dashboard>,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

impl ApiBuilder {
    pub fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12().for_serialize();
        settings.definitions_path = "/components/schemas".into();
        Self { router: Router::new(), paths: Map::new(), schemas: settings.into_generator() }
    }

    /// `Marker` is the type parameter with which axum distinguishes handler signatures.
    pub fn add_json_route<H, Marker: 'static, Input, Output, F>(
        mut self,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<Marker, Dashboard> + Fn(State<Dashboard>, Input) -> F,
        Input: DescribeQuery,
        Output: JsonSchema,
        F: Future<Output = ApiResult<Output>>,
    {
        let content = self.describe_json_content::<Output>();
        let operation = describe_operation(path, summary, Input::describe_parameters(), content);
        self.add_route(path, "get", operation, get(handler))
    }

    pub fn add_text_route<H, Marker: 'static, Input, F>(
        self,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<Marker, Dashboard> + Fn(State<Dashboard>, Input) -> F,
        Input: DescribeQuery,
    {
        let content = json!({"text/plain": {"schema": {"type": "string"}}});
        let operation = describe_operation(path, summary, Input::describe_parameters(), content);
        self.add_route(path, "get", operation, get(handler))
    }

    pub fn add_post_route<H, Marker: 'static, Input, Output, F>(
        mut self,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<Marker, Dashboard>
            + Fn(State<Dashboard>, Result<Json<Input>, JsonRejection>) -> F,
        Input: JsonSchema,
        Output: JsonSchema,
        F: Future<Output = ApiResult<Output>>,
    {
        let content = self.describe_json_content::<Output>();
        let mut operation = describe_operation(path, summary, Vec::new(), content);
        operation["requestBody"] =
            json!({"required": true, "content": self.describe_json_content::<Input>()});
        self.add_route(path, "post", operation, post(handler))
    }

    pub fn into_router(mut self) -> Router<Dashboard> {
        let description = json!({
            "openapi": "3.1.0",
            "info": {"title": "Blackreel", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        self.router.route("/api/openapi.json", get(Json(description)))
    }

    fn describe_json_content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }

    fn add_route(
        mut self,
        path: &str,
        method: &str,
        operation: Value,
        route: MethodRouter<Dashboard>,
    ) -> Self {
        self.paths.entry(path).or_insert(Value::Null)[method] = operation;
        Self { router: self.router.route(path, route), ..self }
    }
}

fn describe_operation(
    path: &str,
    summary: &str,
    query_parameters: Vec<Value>,
    content: Value,
) -> Value {
    let string_schema = json!({"type": "string"});
    let path_parameters = path.split('/').filter_map(|part| part.strip_circumfix('{', '}'));
    let path_parameters = path_parameters
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": string_schema}));
    let error =
        json!({"type": "object", "required": ["error"], "properties": {"error": string_schema}});
    json!({
        "summary": summary,
        "parameters": path_parameters.chain(query_parameters).collect::<Vec<_>>(),
        "responses": {
            "200": {"description": summary, "content": content},
            "default": {"description": "Error response", "content": {"application/json": {"schema": error}}},
        },
    })
}
