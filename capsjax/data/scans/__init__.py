"""NIfTI and DICOM files. Only `nifti`, `dicom` and `grid` need the libraries of the extra."""
