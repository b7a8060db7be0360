//! Deserializes stream events into typed structs as leniently as into a `Value`, and much faster: a
//! member of the wrong type is treated as absent, and the other members are still parsed.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// An optional JSON value that occupies 8 bytes. Most members of an event are absent, and a struct
/// of 72-byte `Value`s takes longer to move than to parse.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
pub(super) struct BoxedValue(Option<Box<Value>>);

impl BoxedValue {
    pub(super) fn get_mut(&mut self) -> Option<&mut Value> {
        self.0.as_deref_mut()
    }
}

impl Deref for BoxedValue {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.0.as_deref().unwrap_or(&Value::Null)
    }
}

impl From<BoxedValue> for Value {
    fn from(member: BoxedValue) -> Self {
        member.0.map_or(Self::Null, |value| *value)
    }
}

/// Deserializes an object, or returns `T::default()` for any other JSON type. For use with
/// `deserialize_with`.
pub(super) fn deserialize_object<'de, T, D>(source: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    source.deserialize_any(LenientVisitor { expects_list: false, value: PhantomData })
}

/// Deserializes a list of objects, or returns an empty list for any other JSON type. For use with
/// `deserialize_with`.
pub(super) fn deserialize_list<'de, T, D>(source: D) -> Result<Vec<T>, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    let elements: Vec<LenientObject<T>> =
        source.deserialize_any(LenientVisitor { expects_list: true, value: PhantomData })?;
    Ok(elements.into_iter().map(|LenientObject(element)| element).collect())
}

/// A wrapper that deserializes `T` with [`deserialize_object`].
pub(super) struct LenientObject<T>(pub T);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for LenientObject<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        deserialize_object(source).map(Self)
    }
}

struct LenientVisitor<T> {
    expects_list: bool,
    value: PhantomData<T>,
}

macro_rules! impl_default_visits {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<T, E> {
            Ok(T::default())
        })*
    };
}

impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for LenientVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        if self.expects_list {
            return IgnoredAny.visit_map(members).map(|_| T::default());
        }
        T::deserialize(MapAccessDeserializer::new(members))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<T, A::Error> {
        if !self.expects_list {
            return IgnoredAny.visit_seq(elements).map(|_| T::default());
        }
        T::deserialize(SeqAccessDeserializer::new(elements))
    }

    impl_default_visits! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),
        visit_str(&str)
    }
}
