//! The billing stage: computes an exchange's cost, and allocates it to tools and items.

mod bill;
pub(crate) mod cost;
pub(crate) mod item_costs;
