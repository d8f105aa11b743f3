//! What controllers and operators see: the API, the debugger, the doctor, the web page and the metrics.

mod api;
mod common;
mod controller;
mod debugger;
mod diagnosis;
mod fuzzing;
mod monitoring;
mod page;
mod watches;
