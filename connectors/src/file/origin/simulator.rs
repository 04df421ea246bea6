//! Labels a test case's records as `file_origin` would.

use std::sync::Arc;

use pipeline_api::{Batch, Result, Simulator, Source, format::FieldSet};

use crate::{
    file::input::InputFiles,
    tagging::{sensitive::Sensitive, simulators::attribute},
};

pub(super) struct FileSimulator {
    pub input: Arc<InputFiles>,
    pub sensitive: Sensitive,
}

impl Simulator for FileSimulator {
    fn label(&self, record: &mut Batch, _fields: &[String]) -> Result<()> {
        let name = attribute(record, "file").or(attribute(record, "filename"));
        let source = Source::file(name.as_deref().unwrap_or(self.input.path.as_str()));
        if let Some(format) = self.input.format_of_name(&source.name)
            && let FieldSet::Sparse(notation) = format.properties().fields
        {
            record.columns.iter_mut().for_each(|column| column.notation = notation);
            record.is_sparse = true;
        }
        record.source = Arc::new(source);
        self.sensitive.tag_and_check(&mut record.columns, &record.source)
    }
}
