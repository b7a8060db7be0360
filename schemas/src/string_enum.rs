//! Enums whose variants have one name in JSON, in ClickHouse and on the command line.

#[derive(Debug, thiserror::Error)]
#[error("`{found}` is not one of: {}", .expected.join(", "))]
pub struct UnknownVariant {
    pub found: String,
    pub expected: &'static [&'static str],
}

/// Implements `ALL`, `name`, `Display`, `FromStr`, `JsonSchema` and string serde for an enum.
/// Serde's derive writes an enum variant, which ClickHouse's row format does not support.
#[macro_export]
macro_rules! string_enum {
    ($enum:ident: $($variant:ident = $name:literal),+ $(,)?) => {
        impl $enum {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        impl ::std::fmt::Display for $enum {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl ::std::str::FromStr for $enum {
            type Err = $crate::UnknownVariant;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err($crate::UnknownVariant { found: name.to_owned(), expected: &[$($name),+] }),
                }
            }
        }

        impl $crate::schemars::JsonSchema for $enum {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                stringify!($enum).into()
            }

            fn json_schema(_: &mut $crate::schemars::SchemaGenerator) -> $crate::schemars::Schema {
                $crate::schemars::json_schema!({"type": "string", "enum": [$($name),+]})
            }
        }

        impl ::serde::Serialize for $enum {
            fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $enum {
            fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = <String as ::serde::Deserialize>::deserialize(deserializer)?;
                name.parse().map_err(::serde::de::Error::custom)
            }
        }
    };
}
