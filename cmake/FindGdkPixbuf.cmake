# GdkPixbuf has no package file for CMake, and the build does not need pkg-config otherwise.

find_path(GdkPixbuf_headers gdk-pixbuf/gdk-pixbuf-features.h PATH_SUFFIXES gdk-pixbuf-2.0 NO_CACHE)
find_library(GdkPixbuf_library gdk_pixbuf-2.0 NO_CACHE)
find_path(GdkPixbuf_glib_headers glib.h PATH_SUFFIXES glib-2.0 NO_CACHE)
find_library(GdkPixbuf_glib NAMES glib-2.0 libglib-2.0.so.0 NAMES_PER_DIR NO_CACHE)
find_library(GdkPixbuf_gobject NAMES gobject-2.0 libgobject-2.0.so.0 NAMES_PER_DIR NO_CACHE)
cmake_path(GET GdkPixbuf_glib PARENT_PATH GdkPixbuf_glib_folder)
find_path(GdkPixbuf_glib_config glibconfig.h PATHS "${GdkPixbuf_glib_folder}/glib-2.0/include" NO_DEFAULT_PATH NO_CACHE)

set(GdkPixbuf_VERSION 0)
if(GdkPixbuf_headers)
  file(READ "${GdkPixbuf_headers}/gdk-pixbuf/gdk-pixbuf-features.h" GdkPixbuf_features)
  if(GdkPixbuf_features MATCHES "define GDK_PIXBUF_VERSION \"([0-9.]+)\"")
    set(GdkPixbuf_VERSION ${CMAKE_MATCH_1})
  endif()
endif()

set(GdkPixbuf_parts
  GdkPixbuf_library GdkPixbuf_headers GdkPixbuf_glib GdkPixbuf_gobject GdkPixbuf_glib_headers GdkPixbuf_glib_config)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(GdkPixbuf REQUIRED_VARS ${GdkPixbuf_parts} VERSION_VAR GdkPixbuf_VERSION)

if(GdkPixbuf_FOUND AND NOT TARGET GdkPixbuf::GdkPixbuf)
  add_library(GdkPixbuf::GdkPixbuf INTERFACE IMPORTED)
  target_include_directories(GdkPixbuf::GdkPixbuf INTERFACE
    "${GdkPixbuf_headers}" "${GdkPixbuf_glib_headers}" "${GdkPixbuf_glib_config}")
  target_link_libraries(GdkPixbuf::GdkPixbuf INTERFACE "${GdkPixbuf_library}" "${GdkPixbuf_gobject}" "${GdkPixbuf_glib}")
endif()

# A second search, in a fetched folder, must not keep what the first found in the system.
foreach(part IN LISTS GdkPixbuf_parts)
  unset(${part})
endforeach()
