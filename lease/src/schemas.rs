//! How the values with a syntax of their own appear in the OpenAPI document.

use utoipa::openapi::schema::Type;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema};

use crate::Span;
use crate::settings::{Cpus, Endpoint, Failback, HttpUrl, Listen, Port, Size};

macro_rules! written_as {
    ($($name:ty: $kind:ident, $example:literal;)*) => {$(
        impl utoipa::PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::$kind).examples([$example]).into()
            }
        }

        impl utoipa::ToSchema for $name {}
    )*};
}

written_as! {
    Span: String, "5s";
    Failback: String, "never";
    Size: String, "512m";
    Cpus: Number, 1.5;
    Port: String, "8080:80/tcp";
    Endpoint: String, "localhost:5432";
    Listen: String, "0.0.0.0:80";
    HttpUrl: String, "http://127.0.0.1:8080/ready";
}
