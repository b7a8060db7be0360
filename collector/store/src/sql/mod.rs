//! Builds SQL in which user-supplied text is always a server-side parameter.

mod expressions;
mod fragment;

pub(crate) use self::expressions::{
    DayRange, build_day_condition, build_id_condition, build_in_list, list_columns,
    list_columns_replacing,
};
pub(crate) use self::fragment::{ParameterCollector, Sql, ToSql, sql};
