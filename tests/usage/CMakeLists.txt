# What the manual tells people to do, done.

if(OPCHAIN_BUILD_PYTHON)
  add_test(NAME "a wheel carries its libraries and programs, and runs the README example anywhere"
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/wheel.sh)
  set_tests_properties("a wheel carries its libraries and programs, and runs the README example anywhere"
                       PROPERTIES PROCESSORS 2 TIMEOUT 1800)
endif()

if(OPCHAIN_BUILD_EXTRAS)
  add_test(NAME "an outside project builds and runs the README example against the installed package"
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package.sh ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND})
  add_test(NAME "the training example reaches 87% on two workers, and resumes to the same bits"
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train.sh $<TARGET_FILE:train>)
  set_tests_properties("the training example reaches 87% on two workers, and resumes to the same bits"
                       PROPERTIES PROCESSORS 2)
  add_test(NAME "the demo classifies Fashion-MNIST as NumPy does" COMMAND nearest)
  set_tests_properties("the demo classifies Fashion-MNIST as NumPy does"
                       PROPERTIES PASS_REGULAR_EXPRESSION "8497 of 10000 correct" PROCESSORS 2)
endif()
