//! Row building: converts the results of the stages to an exchange's row, and a stored row back to
//! their state.

pub(crate) mod builder;
pub(crate) mod context_column;
pub(crate) mod fallback;
pub(crate) mod node_state;
pub(crate) mod stored;
