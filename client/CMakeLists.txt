add_subdirectory(ctl)
