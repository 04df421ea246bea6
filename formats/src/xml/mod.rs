//! XML: a record for each chosen element. Nothing outside the document is ever read, and no entity is expanded.

mod element;
mod reader;
mod writer;

use std::collections::BTreeMap;

use pipeline_api::{
    OneOrMany,
    format::{Decoder, Encoder, FieldSet, Format, FormatProperties, SettingFaults},
};
use pipeline_data::Notation;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    element::Naming,
    reader::XmlDecoder,
    writer::{XmlEncoder, is_name},
};

/// The field for the text of an element that also has attributes or children.
const TEXT: &str = "#text";
const ATTRIBUTE_PREFIX: &str = "@";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct XmlReadSettings {
    /// For XML, the elements that are records: a name, or the end of a path such as `orders/order`. The default is the
    /// root's children.
    record: Option<String>,
    /// For XML, what stands before an attribute's name in its field's. The default is `@`; it may be empty.
    attribute_prefix: Option<String>,
    /// For XML, the elements that give a list even if there is only one.
    #[serde(default)]
    lists: OneOrMany<String>,
    /// For XML, prefixes and their namespaces' URIs. A name in one of these gets that prefix, and any other gets none.
    #[serde(default)]
    namespaces: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct XmlWriteSettings {
    /// For XML, the root element's name. The default is `records`.
    root: Option<String>,
    /// For XML, the name of each record's element. The default is `record`.
    record: Option<String>,
    /// For XML, the prefixes that names may have, and their URIs. The empty prefix gives the default namespace.
    namespaces: Option<BTreeMap<String, String>>,
}

pub(crate) struct Xml;

impl Format for Xml {
    const PROPERTIES: FormatProperties = FormatProperties {
        fields: FieldSet::Sparse(Notation::Unknown),
        ..FormatProperties::new("xml", "XML: an element for each record.", &["xml"])
    };

    type ReadSettings = XmlReadSettings;
    type WriteSettings = XmlWriteSettings;

    fn decoder(settings: XmlReadSettings, faults: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        let steps = settings.record.iter().flat_map(|path| path.trim_start_matches('/').split('/'));
        let path: Vec<String> = steps.map(str::to_owned).collect();
        if !path.iter().all(|step| is_name(step, &settings.namespaces)) {
            faults.add(
                "record",
                "`record` is a name, or names with `/` between them; a prefix must be under `namespaces`",
            );
        }
        let naming = Naming {
            attribute_prefix: settings.attribute_prefix.unwrap_or(ATTRIBUTE_PREFIX.into()),
            lists: settings.lists.items().to_vec(),
            namespaces: settings.namespaces,
        };
        Ok(Box::new(XmlDecoder { path, naming }))
    }

    fn encoder(settings: XmlWriteSettings, faults: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        let namespaces = settings.namespaces.unwrap_or_default();
        if !namespaces.keys().all(|prefix| prefix.is_empty() || is_name(prefix, &BTreeMap::new())) {
            faults.add("namespaces", "a prefix is no name of XML");
        }
        let (root, record) =
            (settings.root.unwrap_or("records".into()), settings.record.unwrap_or("record".into()));
        for (key, name) in [("root", &root), ("record", &record)] {
            if !is_name(name, &namespaces) {
                faults
                    .add(key, format!("`{name}` is no name of XML, or its prefix is not under `namespaces`"));
            }
        }
        Ok(Box::new(XmlEncoder { root, record, namespaces }))
    }
}
