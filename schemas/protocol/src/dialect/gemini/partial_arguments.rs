//! Builds a call's arguments from the fragments that Vertex streams, each with its JSON path.

use serde_json::{Value, json};

use crate::json::{LenientValue, first_non_null};

const MAX_PATH_DEPTH: usize = 100;

/// Sets the value at the path of `fragment` in `arguments`, or appends to an existing string.
pub(super) fn apply_fragment(arguments: &mut Value, fragment: &Value) {
    let path = fragment["jsonPath"].str_or_empty();
    let Some(target) = path.strip_prefix('$').and_then(|path| resolve_path(arguments, path)) else {
        return;
    };
    let value = first_non_null(["stringValue", "numberValue", "boolValue"].map(|k| &fragment[k]));
    match (target, value) {
        (Value::String(text), Value::String(suffix)) => text.push_str(suffix),
        (_, Value::Null) if fragment.get("nullValue").is_none() => {}
        (target, value) => *target = value.clone(),
    }
}

/// Resolves a `path` such as `.stops[0]['post code']`, creating missing members and elements.
fn resolve_path<'a>(mut target: &'a mut Value, mut path: &str) -> Option<&'a mut Value> {
    for _ in 0..MAX_PATH_DEPTH {
        (target, path) = match path.as_bytes() {
            [] => return Some(target),
            [b'.', ..] => {
                let end = path[1..].find(['.', '[']).map_or(path.len(), |end| end + 1);
                (get_or_insert_member(target, &path[1..end])?, &path[end..])
            }
            [b'[', quote @ (b'\'' | b'"'), ..] => {
                let (name, rest) = path[2..].split_once(char::from(*quote))?;
                (get_or_insert_member(target, name)?, rest.strip_prefix(']')?)
            }
            _ => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                (get_or_insert_element(target, index.parse().ok()?)?, rest)
            }
        };
    }
    None
}

fn get_or_insert_member<'a>(object: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    if object.is_null() {
        *object = json!({});
    }
    Some(object.as_object_mut()?.entry(name).or_insert(Value::Null))
}

fn get_or_insert_element(list: &mut Value, index: usize) -> Option<&mut Value> {
    if list.is_null() {
        *list = json!([]);
    }
    let list = list.as_array_mut()?;
    if index == list.len() {
        list.push(Value::Null);
    }
    list.get_mut(index)
}
