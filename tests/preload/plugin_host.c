/* Loads a job as Python loads a module: its libraries stay out of the global scope. */
#include <dlfcn.h>

int main(int count, char **arguments) {
    int (*run)(void) = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL), "run");
    return run();
}
