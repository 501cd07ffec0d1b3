"""What runs a portable export. The files that `folder.COPIED` names go into each one, and do not import xltune."""
