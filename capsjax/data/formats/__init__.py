"""File formats. Only `nifti`, `dicom` and `grid` need the libraries of the extra for scans."""
