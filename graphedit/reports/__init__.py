"""Questions about whole models. Nothing here changes one."""
